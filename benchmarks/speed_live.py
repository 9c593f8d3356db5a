"""The real nodes among 640x480 cameras: tick to command, processor time, memory, and whether they keep their rate."""

import json
import math
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import speed_rig
from link import JOINTS, child, percentiles, ratios
from std_msgs.msg import Float64MultiArray

import safety_gate
from contract_gateway.config import load_config
from contract_gateway.contract.declaration import Statistics
from contract_gateway.contract.images import thumbnail
from contract_gateway.contract.messages import DECISION_TOPIC, Step
from contract_gateway.nodes.shell import Shell, shell
from contract_gateway.processes import processes
from contract_gateway.recordings.gate_file import Provenance, write_gate
from contract_gateway.robot import Robot
from contract_gateway.supervisor import Supervisor
from safety_gate.layout import Layout
from safety_gate.steps import Episode

ROBOTS = {"live_30_hz": (30, 1, 2), "live_100_hz": (100, 1, 2), "live_two_arms_four_cameras": (30, 2, 4)}
OURS = ("gateway", "gate")


def write_robot(folder: Path, seed: int, rate: int, arms: int, cameras: int) -> Path:
    """A config and its gate. That is a shadow gate: every scorer runs, and none can cut the measurement short."""
    joints = {name: {"range": [-2, 2]} for name in JOINTS} | {"gripper": {"range": [0, math.radians(100)]}}
    arm = {"joints": joints, "rate": max(60, rate)}
    config = {
        "rate": rate,
        "gate": "sway.gate",
        "console": {"port": 0},
        "arms": [
            arm | {"prefix": f"a{n}_", "states": f"/a{n}/states", "commands": [{"topic": f"/a{n}/commands"}]}
            for n in range(arms)
        ],
        "cameras": {f"c{n}": {"topic": f"/c{n}"} for n in range(cameras)},
    }
    (path := folder / "robot.yaml").write_text(json.dumps(config))
    schema, random = Robot.from_config(load_config(path)).schema, np.random.default_rng(seed)
    views = {name: np.array([*map(thumbnail, speed_rig.pictures(n))]) for n, name in enumerate(schema.cameras)}
    episodes = []
    for number in range(20):
        actions = speed_rig.sway(number + np.arange(8 * rate) / rate, len(schema.joints))
        seen = {name: random.choice(film, len(actions)) for name, film in views.items()}
        episodes.append(Episode(actions + random.normal(0, 0.2, actions.shape), actions, seen))
    states = np.vstack([episode.states for episode in episodes])
    layout = Layout(schema.joints, rate, (1.0,) * len(schema.joints), tuple(schema.cameras))
    statistics = Statistics(tuple(states.mean(axis=0).tolist()), tuple(states.std(axis=0).tolist()))
    model = safety_gate.fit(layout, episodes, shadow=True)
    write_gate(folder / "sway.gate", model, Provenance(schema, statistics, (), ()))
    return path


def status(pid: int, key: str) -> float:
    """Megabytes."""
    return round(int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0]) / 1024, 1)


def _processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _watch(node: Shell, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        node.spin(0.1)


def run(path: Path, seconds: float) -> dict[str, object]:
    config, commands, hops, steps = load_config(path), [], [], list[Step]()
    with ExitStack() as stack:
        node = stack.enter_context(shell("speed", threading.Event()))
        listen = node.node.create_subscription
        listen(Float64MultiArray, config.arms[-1].commands[0].topic, lambda _: commands.append(time.monotonic()), 50)
        listen(Float64MultiArray, speed_rig.PONG, lambda pong: hops.append(time.monotonic() - pong.data[0]), 50)
        node.subscribe(DECISION_TOPIC, Step, steps.append, 50)
        for part in (speed_rig.arms, speed_rig.cameras, speed_rig.policy):
            stack.enter_context(child(part, config))
        for part in (speed_rig.ping, speed_rig.relay):
            stack.enter_context(child(part))
        robot, give_up = stack.enter_context(Supervisor(processes(path))), time.monotonic() + 90
        while not (commands and hops):
            if time.monotonic() > give_up or robot.poll() is not None:
                raise RuntimeError(f"the arm never moved: {steps[-1].decision if steps else 'no decision came'}")
            node.spin(0.1)
        _watch(node, 2)
        steps.clear(), hops.clear()
        pids = {name: robot.running[name].pid for name in OURS}
        before = {name: _processor_seconds(pid) for name, pid in pids.items()}
        _watch(node, seconds)
        shares = {name: (_processor_seconds(pid) - before[name]) / seconds for name, pid in pids.items()}
        memory = {name: [status(pid, key) for key in ("VmRSS", "RssAnon")] for name, pid in pids.items()}
    acted = [step for step in steps if step.contract and step.decision.outcome != "hold"]
    # A step's command is the first to arrive after that step began.
    arrivals = np.append(commands, np.nan)[np.searchsorted(commands, [step.decision.time for step in acted])]
    delays = arrivals - [step.contract for step in acted]
    ours, bare = percentiles(delays[np.isfinite(delays)]), percentiles(hops)
    return {
        "tick_to_command": ours,
        "two_bare_hops": bare,
        **ratios("over_bare_hops", ours, bare),
        "share_of_a_core": {name: round(share, 3) for name, share in (shares | {"both": sum(shares.values())}).items()},
        "resident_and_private_mb": memory,
        "certified_hz": round(len(acted) / seconds, 1),
        "held_ticks": Counter(step.decision.cause.kind for step in steps if step.decision.outcome == "hold"),
    }


def measure(seed: int, seconds: float) -> dict[str, object]:
    found = {}
    for name, robot in ROBOTS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_STATE_HOME"] = folder  # no latch carries over
            found[name] = run(write_robot(Path(folder), seed, *robot), seconds)
    return found
