"""How many times faster than real time replay runs on one core, and its share of bare decoding speed with video.

python benchmarks/replay.py [DATA]

Times are this process's CPU time, the best of three, so decoding threads count and other load hardly does.
"""

import argparse
import json
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import av
import msgspec

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC
from contract_gateway.evaluation.replay_job import Job, replay_job
from contract_gateway.fitting import fit_gate
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag_writer import BagWriter
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.flight import FlightWriter
from contract_gateway.recordings.gate_file import read_gate
from contract_gateway.recordings.plain_config import STATE
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.starter import DEMONSTRATIONS, GATE, cached_starter
from contract_gateway.sim.world import World
from contract_gateway.terms import Terms

JOINTS_ONLY, FILMED = "robby-chess/v5", "fengnian-v21/so101_test_12"
FLOATS = "std_msgs/msg/Float64MultiArray"


def measure(data: Path | None) -> dict[str, Any]:
    """Without `data`, the simulator's demonstrations stand in for the real datasets."""
    starter = cached_starter()
    plain, filmed = (data / name if data else starter / DEMONSTRATIONS for name in (JOINTS_ONLY, FILMED))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        blind = fit_gate([plain], folder / "blind.gate", cameras=()).path
        flight = _flight(starter, folder / "flight")
        return {
            "data": "real" if data else "simulated",
            "dataset_times_real_time": _speed(plain, blind),
            "plain_bag_times_real_time": _speed(_plain_bag(Dataset(plain), folder / "bag"), blind),
            "flight_recording_times_real_time": _speed(flight, starter / GATE),  # simulated, with two thumbnails
            **_video(filmed, folder / "filmed.gate"),
        }


def _seconds(*works: Callable[[], object]) -> list[float]:
    """They take turns, so that a change in the machine's load meets them all."""

    def once(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return list(map(min, zip(*([once(work) for work in works] for _ in range(3)), strict=True)))


def _speed(path: Path, gate: Path) -> float:
    job = Job(str(path), str(gate))
    steps = sum(episode.steps for episode in replay_job(job).episodes)
    return round(steps / read_gate(gate).model.layout.rate / _seconds(lambda: replay_job(job))[0], 1)


def _video(path: Path, output: Path) -> dict[str, float]:
    """Bare decoding turns no frame into RGB."""
    dataset = Dataset(path)
    cameras = [name for name in dataset.schema.cameras if name not in dataset.missing_videos()]
    job = Job(str(path), str(fit_gate([path], output, cameras=cameras).path))

    def decode() -> None:
        for file in (file for name in cameras for file in path.glob(f"videos/**/*.{name}/**/*.mp4")):
            with av.open(str(file)) as container:
                deque(container.decode(video=0), maxlen=0)

    steps = sum(map(dataset.length, dataset.indices))
    bare, seconds = _seconds(decode, lambda: replay_job(job))
    return {
        "video_times_real_time": round(steps / dataset.schema.rate / seconds, 1),
        "video_share_of_bare_decoding": round(bare / seconds, 3),
    }


def _plain_bag(dataset: Dataset, folder: Path) -> Path:
    now, joints = 1.8e9, dataset.schema.joints
    with BagWriter(folder) as bag:
        for episode in map(dataset.episode, dataset.indices):
            now += 3
            for state, action in zip(episode.states, episode.actions, strict=True):
                now += 1 / dataset.schema.rate
                bag.write("/states", STATE, round(now * 1e9), cdr.encode(STATE, {"name": joints, "position": state}))
                bag.write("/commands", FLOATS, round(now * 1e9 + 1e6), cdr.encode(FLOATS, {"data": action}))
    return folder


def _flight(starter: Path, folder: Path) -> Path:
    config = load_config(CONFIGS / "sim.yaml", gate=starter / GATE)
    terms = Terms.from_config(config)
    with closing(World()) as world, closing(FlightWriter(folder, config, terms)) as writer:
        for contract, proposals, step in drive(world, terms, DemonstrationPolicy(starter / DEMONSTRATIONS), 30):
            topics = {CONTRACT_TOPIC: [contract], PROPOSAL_TOPIC: proposals, DECISION_TOPIC: [step]}
            for topic, messages in topics.items():
                for message in messages:
                    writer.write(topic, cdr.BYTES, contract.time, cdr.encode_bytes(msgspec.msgpack.encode(message)))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public recordings")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(json.dumps(measure(parser.parse_args().data)))


if __name__ == "__main__":
    main()
