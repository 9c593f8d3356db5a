"""The fault campaign: no uncertified motion, no jump, no torque drop, and always a recovery. The arm is simulated."""

import argparse
import json
import os
import tempfile
import threading
from pathlib import Path

import yaml
from campaign import circle, in_process

from contract_gateway.config import load_config
from contract_gateway.evaluation.sabotage import Tripwire
from contract_gateway.fitting import fit_gate
from contract_gateway.processes import processes
from contract_gateway.progress import bars
from contract_gateway.sim.servo_bus import ServoBus
from contract_gateway.sim.world import RANGES, World
from contract_gateway.supervisor import Supervisor
from contract_gateway.terms import Terms

SEEDS = 1_000_000  # sequences that one seed of the campaign has to itself


def write_config(folder: Path, arm: dict[str, object]) -> Path:
    cameras = {"top": {"topic": "/top/image_raw", "size": list(circle.SIZE)}}
    (folder / "robot.yaml").write_text(yaml.safe_dump({"arms": [arm], "cameras": cameras}, sort_keys=False))
    return folder / "robot.yaml"


def simulated(folder: Path, data: Path, seeds: range) -> list[str]:
    gate = fit_gate([data], folder / "in_process.gate", units="degrees", scorers=[Tripwire.name]).path
    arm = {"rate": 30, "joints": {joint: {"range": list(ends)} for joint, ends in RANGES.items()}}
    terms, world = Terms.from_config(load_config(write_config(folder, arm), gate=gate)), World()
    with bars() as progress:
        return [f"{seed}: {found}" for seed in progress.track(seeds) for found in in_process.run(world, terms, seed)]


def live(folder: Path, data: Path, seeds: range) -> list[str]:
    from campaign.live import Bench

    from contract_gateway.nodes.shell import shell

    circle.start(world := World(), 0.0)
    with ServoBus(world, powered=True) as bus, shell("campaign", threading.Event()) as node:
        gate = fit_gate([data], folder / "live.gate", units="degrees", calibration=bus.calibration).path
        config = write_config(
            folder, {"port": bus.port, "calibration": str(bus.write_calibration(folder / "arm.json"))}
        )
        with Supervisor(processes(config, f"{circle.__file__}:Circle", gate)) as nodes:
            bench = Bench(node, nodes, bus)
            if not bench.recovers():
                return ["the arm never started"]
            return [f"live {seed}: {found}" for seed in seeds for found in bench.run(seed)]


def measure(seed: int, sequences: int, live_sequences: int) -> dict[str, object]:
    first = seed * SEEDS
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["XDG_STATE_HOME"] = scratch
        os.environ.setdefault("ROS_DOMAIN_ID", "101")
        data = circle.demonstrate(folder / "data")
        found = simulated(folder, data, range(first, first + sequences))
        found += live(folder, data, range(first, first + live_sequences)) if live_sequences else []
    return {
        "sequences": sequences + live_sequences,
        "live": live_sequences,
        "violations": len(found),
        "first": found[:20],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sequences", type=int, default=10_000)
    parser.add_argument("--live", type=int, default=200)
    given = parser.parse_args()
    print(json.dumps(measure(given.seed, given.sequences, given.live)))
