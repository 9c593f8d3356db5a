"""An emulated leader arm in someone's hand, and LeRobot's own commands."""

import importlib
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np

from contract_gateway.sim.servo_bus import MIDDLE, ServoBus
from contract_gateway.sim.world import REST

PLUGIN = "--robot.discover_packages_path=contract_gateway.lerobot_plugin"
PERIOD = 2.0  # seconds


def stirring(seconds, radius=0.25):
    """A circle that starts at the rest pose, so that the pose alone says what comes next."""
    angle = 2 * np.pi * seconds / PERIOD
    return REST - MIDDLE + radius * np.array([np.sin(angle), 0, 0, 0, 1 - np.cos(angle), 0])


@contextmanager
def leader(folder, radius=0.25):
    """Yields the options that name it."""
    stop = threading.Event()
    with ServoBus() as bus:
        bus.write_calibration(folder / "leader.json")

        def stir():
            start = time.monotonic()
            while not stop.wait(0.01):
                bus.pose(stirring(time.monotonic() - start, radius))

        hand = threading.Thread(target=stir)
        hand.start()
        try:
            place = [f"--teleop.port={bus.port}", f"--teleop.calibration_dir={folder}"]
            yield ["--teleop.type=so101_leader", "--teleop.id=leader", *place]
        finally:
            stop.set()
            hand.join()


def recording(root, episodes, seconds, name="pick"):
    """The options for a quiet, local recording."""
    options = {
        "repo_id": f"me/{name}",
        "root": root,
        "single_task": "stir",
        "num_episodes": episodes,
        "episode_time_s": seconds,
        "reset_time_s": 0.3,
        "push_to_hub": "false",
        "rgb_encoder.vcodec": "h264",
    }
    return ["--play_sounds=false", *(f"--dataset.{key}={value}" for key, value in options.items())]


def lerobot(command, *options):
    """`lerobot-COMMAND`, in this process, which saves importing torch each time."""
    with mock.patch.object(sys, "argv", [f"lerobot-{command}", *map(str, options)]):
        importlib.import_module(f"lerobot.scripts.lerobot_{command}").main()


def wait_for(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)


def goals(bus, joint, since=0.0):
    """The ticks written to one servo."""
    return [event.value for event in list(bus.log) if event[1:3] == (joint, "goal") and event.time >= since]


def torque_drops(bus):
    return [event for event in list(bus.log) if event.kind == "torque" and not event.value]
