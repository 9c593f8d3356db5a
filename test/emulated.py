"""The simulated arm behind an emulated servo bus, and a config that has the unmodified nodes drive it."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

from contract_gateway.sim.servo_bus import MIDDLE, ServoBus
from contract_gateway.sim.world import CAMERAS, JOINTS, REST, World

SIZE = CAMERAS["top"]


@dataclass
class Bench:
    bus: ServoBus
    calibration: Path
    settings: dict
    config: Path

    def configure(self, **settings):
        """Replaces top-level keys of the config, and returns its path."""
        self.settings |= settings
        self.config.write_text(yaml.safe_dump(self.settings, sort_keys=False))
        return self.config


@contextmanager
def emulated(folder, *, videos=(), filmed=(), seed=1000, powered=True, **settings):
    """`videos` names cameras that our camera node plays from a file; `filmed` those that `filming` publishes.

    `settings` are top-level config keys. The age limits are wide, since tests share their cores.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with ServoBus(World(seed), powered=powered) as bus:
        calibration = bus.write_calibration(folder / "follower.json")
        joints = {joint: {"rest": rest} for joint, rest in zip(JOINTS, (REST - MIDDLE).tolist(), strict=True)}
        arm = {"port": bus.port, "calibration": str(calibration), "joints": joints, "max_age": 0.3}
        cameras = {
            n: {"topic": f"/cameras/{n}/image_raw", "size": list(SIZE), "max_age": 0.5} for n in (*videos, *filmed)
        }
        for number, name in enumerate(videos):
            cameras[name]["device"] = str(write_video(folder / f"{name}.avi", seed=number))
        quiet = {"recorder": {"enabled": False}, "console": {"enabled": False}}
        bench = Bench(bus, calibration, {"arms": [arm], "cameras": cameras, **quiet}, folder / "robot.yaml")
        bench.configure(**settings)
        yield bench


def write_video(path, size=SIZE, frames=30, seed=0):
    """A still scene with a sensor's grain, at 30 Hz. One frame makes a frozen camera."""
    random = np.random.default_rng(seed)
    scene = cv2.resize(random.integers(40, 200, (6, 8, 3), np.uint8), size)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, size)
    for _ in range(frames):
        writer.write(scene + random.integers(0, 12, scene.shape, np.uint8))
    writer.release()
    return path


@contextmanager
def filming(shell, bus):
    """Publishes what the world's cameras see. Yields {topic's camera: world's camera}, which a test may change.

    None there freezes a camera's picture, and deleting its entry stops it.
    """
    from sensor_msgs.msg import Image

    from contract_gateway.nodes.shell import image_message

    wiring, stop = {name: name for name in CAMERAS}, threading.Event()
    publishers = {name: shell.node.create_publisher(Image, f"/cameras/{name}/image_raw", 1) for name in CAMERAS}

    def film():
        with closing(World()) as twin:  # so that the bus does not wait for a picture
            due, frames = time.monotonic(), {}
            while not stop.wait(due - time.monotonic()):
                due = max(due + 1 / 30, time.monotonic())
                with bus.lock:
                    twin.data.qpos[:] = bus.world.data.qpos
                stamp = shell.stamp()
                for name, source in list(wiring.items()):
                    frames[name] = twin.render(source) if source else frames[name]
                    publishers[name].publish(image_message(frames[name], stamp))

    thread = threading.Thread(target=film)
    thread.start()
    try:
        yield wiring
    finally:
        stop.set()
        thread.join()
