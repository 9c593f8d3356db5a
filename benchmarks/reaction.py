"""How soon the gate, as a process, holds: after a sensor dies, and after the policy or the gateway is killed.

Each time runs from the fault (a sensor's last stamp, or the signal) to the arrival of the hold on the decision topic,
which the gate publishes after the command. The arm is simulated, and the nodes are real.
"""

import argparse
import json
import os
import random
import tempfile
import threading
import time

from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.nodes.shell import shell
from contract_gateway.nodes.sim import SCENE_TOPIC
from contract_gateway.nodes.watcher import Watcher
from contract_gateway.processes import processes
from contract_gateway.supervisor import Supervisor

CONFIG = CONFIGS / "sim.yaml"
CAUSES = {"joints": "stale", "top": "stale", "policy": "no_session", "gateway": "gateway_silent"}


def measure(seed: int, repeats: int) -> dict[str, object]:
    config, pause = load_config(CONFIG), random.Random(seed)
    found: dict[str, list[float]] = {name: [] for name in CAUSES}
    stamps: dict[str, float] = {}
    with shell("reaction", threading.Event()) as node, Supervisor(processes(CONFIG)) as robot:
        watcher, scene = Watcher(node, config.arms[0]), node.node.create_publisher(String, SCENE_TOPIC, 8)
        for name, kind, topic in (
            ("joints", JointState, config.arms[0].states),
            ("top", Image, config.cameras["top"].topic),
        ):

            def keep(message: Image | JointState, name: str = name) -> None:
                stamps[name] = message.header.stamp.sec + message.header.stamp.nanosec / 1e9

            node.node.create_subscription(kind, topic, keep, 8)

        def held() -> bool:
            return not watcher.decisions or watcher.decisions[-1].outcome == "hold"

        for name in [*CAUSES] * repeats:
            if not watcher.until(lambda: not held(), 30):
                raise SystemExit(f"the arm did not resume: {watcher.decisions[-1:]}")
            watcher.watch(2 + pause.random() / 2)  # far enough apart not to be flapping, and at any phase of the tick
            killed = time.time()
            robot.running[name].kill() if name in robot.running else scene.publish(String(data=f"unplug {name}"))
            watcher.until(held, 5)
            found[name].append(round((time.time() - stamps.get(name, killed)) * 1e3, 1))
            if not (cause := watcher.decisions[-1].cause) or cause.kind != CAUSES[name]:
                raise SystemExit(f"{name} was not held for the right cause: {watcher.decisions[-1]}")
            if name in robot.running:
                robot.running[name].wait()
                robot.start(name)
            scene.publish(String(data="mend"))
    return {
        name: {"median_ms": sorted(times)[len(times) // 2], "worst_ms": max(times)} for name, times in found.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(XDG_STATE_HOME=scratch, ROS_DOMAIN_ID="100")
        print(json.dumps(measure(given.seed, given.repeats)))
