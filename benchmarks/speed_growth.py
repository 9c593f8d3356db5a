"""Each job at a tenth of its size and in full. Time that grows no faster than the job gives a ratio of 10 at most."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from link import percentiles
from replay import _plain_bag
from speed_commands import CLI, timed
from speed_live import status

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.fitting import fit_gate
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.runner import Runner
from contract_gateway.sim.starter import DEMONSTRATIONS, GATE, cached_starter
from contract_gateway.sim.world import World
from contract_gateway.terms import Terms
from safety_gate.schedule import MAX_ROWS

Figures = dict[str, float]


def _tenfold(job: Callable[[int], Figures], size: int) -> dict[str, object]:
    small, large = job(size // 10), job(size)
    return {"sizes": [size // 10, size]} | {
        key: {"values": [small[key], large[key]], "ratio": round(large[key] / small[key], 2)} for key in small
    }


def _write(folder: Path, like: Dataset, runs: Iterable[np.ndarray]) -> Path:
    """Each run is (T, 2, J): states and actions."""
    with DatasetWriter(folder, like.schema.joints, like.schema.rate, {}) as writer:
        for run in runs:
            for state, action in run:
                writer.add(state, action, {})
            writer.end_episode("pick")
    return folder


def _replay(bag: Path, gate: Path) -> Figures:
    """The peak is read while it runs, since the kernel's figure afterwards starts from this process's own."""
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen([CLI, "replay", bag, "--gate", gate, "--json"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(IndexError):  # it has just ended
                peak = status(process.pid, "VmHWM")
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"replay ended with status {process.returncode}")
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mb": peak}


def measure(seed: int, episodes: int, hours: float) -> dict[str, object]:
    demonstrations, random = Dataset(cached_starter() / DEMONSTRATIONS), np.random.default_rng(seed)
    runs = [np.stack([each.states, each.actions], 1) for each in map(demonstrations.episode, demonstrations.indices)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        gate = fit_gate([demonstrations.root], folder / "blind.gate", cameras=()).path

        def fit(count: int) -> Figures:
            shifted = (run + random.normal(0, 1, run.shape[2]) for run in islice(cycle(runs), count))
            data = _write(folder / f"episodes{count}", demonstrations, shifted)
            return {"seconds": timed(lambda: fit_gate([data], folder / f"{count}.gate"))}

        def replay(steps: int) -> Figures:
            """One demonstration after another, with no gap."""
            joined = np.resize(np.vstack(runs), (steps, *runs[0].shape[1:]))
            data = Dataset(_write(folder / f"steps{steps}", demonstrations, [joined]))
            return _replay(_plain_bag(data, folder / f"bag{steps}"), gate)

        return {
            "growth_fit_episodes": _tenfold(fit, episodes),
            "growth_chunk_rows": _tenfold(_chunk, MAX_ROWS),
            "growth_bag_steps": _tenfold(replay, round(hours * 3600 * demonstrations.schema.rate)),
        }


def _chunk(rows: int) -> Figures:
    """From a policy's array to the decision on it, with a new chunk at every tick."""
    starter = cached_starter()
    terms = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=starter / GATE))
    policy, seconds = DemonstrationPolicy(starter / DEMONSTRATIONS), []
    gateway, runner = Gateway(terms), Runner(terms, live=False)
    session = gateway.open(policy.declaration)
    with closing(World()) as world:
        pose = dict(zip(terms.robot.schema.joints, world.positions.tolist(), strict=True))
        frames = {name: world.render(name) for name in terms.robot.sizes}
    chunk = np.tile(terms.robot.joint_map().from_radians(list(pose.values())), (rows, 1))
    for tick in range(60):
        gateway.stamper.joints(now := tick / 30, pose)
        for name, frame in frames.items():
            gateway.stamper.picture(name, now, frame)
        contract, start = gateway.tick(now), time.perf_counter()
        step = runner.step(now, contract, [gateway.propose(session.id, tick, tick, encode_chunk(chunk))])
        if step.decision.scores:
            seconds.append(time.perf_counter() - start)
    return {"ms": percentiles(seconds)["median_ms"]}
