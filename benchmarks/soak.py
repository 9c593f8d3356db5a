"""The simulator's robot with every default process, fetching cube after cube: memory, and the holds of a good run."""

import argparse
import json
import os
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
from std_msgs.msg import Bool, String

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.nodes.operator import call
from contract_gateway.nodes.shell import shell
from contract_gateway.nodes.sim import SCENE_TOPIC, SUCCESS_TOPIC
from contract_gateway.nodes.watcher import Watcher, travel
from contract_gateway.processes import processes
from contract_gateway.sim.world import PATCH
from contract_gateway.supervisor import Supervisor

CONFIG = CONFIGS / "sim.yaml"


def megabytes(robot: Supervisor) -> dict[str, float]:
    """Private memory. The resident total also counts the shared memory of other processes, as they touch it."""
    lines = {name: Path(f"/proc/{child.pid}/status").read_text() for name, child in robot.running.items()}
    return {name: round(int(text.partition("RssAnon:")[2].split()[0]) / 1024, 1) for name, text in lines.items()}


def measure(seed: int, minutes: float) -> dict[str, object]:
    random, placed, memory = np.random.default_rng(seed), [False], []
    episodes, successes, held = 0, 0, Counter[str]()
    with shell("soak", threading.Event()) as node, Supervisor(processes(CONFIG)) as robot:
        watcher, scene = Watcher(node, load_config(CONFIG).arms[0]), node.node.create_publisher(String, SCENE_TOPIC, 8)
        node.node.create_subscription(Bool, SUCCESS_TOPIC, lambda message: placed.__setitem__(0, message.data), 1)
        watcher.until(lambda: watcher.commands, 60)
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            watcher.decisions.clear()
            watcher.watch(1)
            successes += watcher.until(lambda: placed[0], 12)
            watcher.until(lambda: travel(watcher.commands, 0.5) < 0.3, 5)
            # An episode starts by waiting for its first proposal.
            decisions = watcher.decisions[next((n for n, d in enumerate(watcher.decisions) if d.proposal), 0) :]
            held.update({d.cause.kind for d in decisions if d.outcome == "hold" and d.cause})
            episodes += 1
            memory.append(megabytes(robot))
            watcher.states.clear(), watcher.proposals.clear()
            scene.publish(String(data="cube {} {}".format(*random.uniform(*PATCH))))
            watcher.watch(0.2)
            call(node, "recover" if watcher.decisions[-1].outcome == "hold" else "new_episode")
            watcher.watch(0.1)
            watcher.until(lambda: not watcher.decisions[-1].errand, 10)
    settled = memory[len(memory) // 10]
    return {
        "minutes": minutes,
        "episodes": episodes,
        "successes": successes,
        "episodes_held_by_cause": held,
        "private_mb_after_a_tenth_and_at_the_end": {name: (settled[name], memory[-1][name]) for name in settled},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=30)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, ROS_DOMAIN_ID="99")
        print(json.dumps(measure(given.seed, given.minutes)))
