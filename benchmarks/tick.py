"""The gate's tick with every default check, on the messages of simulated runs, from bytes in to bytes out."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
import peers
from link import Exchange, Frames, percentiles, race, ratios

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.images import thumbnail
from contract_gateway.contract.messages import Contract, Proposal
from contract_gateway.fitting import fit_gate
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.runner import Runner
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.starter import DEMONSTRATIONS, cached_starter
from contract_gateway.sim.world import World
from contract_gateway.terms import Terms

CAMERAS = ("top", "wrist")
Run = list[tuple[Contract, list[Proposal], tuple[float, ...] | None]]  # each tick's messages, and its command


def simulate(cameras: int, scenes: range, folder: str) -> tuple[Terms, list[Run]]:
    data = cached_starter() / DEMONSTRATIONS
    gate = fit_gate([data], Path(folder, f"{cameras}.gate"), cameras=CAMERAS[:cameras], units="degrees").path
    terms, policy = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=gate)), DemonstrationPolicy(data)
    runs = []
    with closing(World()) as world:
        for scene in scenes:
            world.reset(scene)
            runs.append([(tick, new, step.decision.command) for tick, new, step in drive(world, terms, policy, 7)])
    return terms, runs


def ticks(terms: Terms, runs: list[Run]) -> Iterator[float]:
    encode = msgspec.msgpack.Encoder().encode
    contracts, proposals = msgspec.msgpack.Decoder(Contract), msgspec.msgpack.Decoder(Proposal)
    for run in runs:
        runner = Runner(terms)
        for contract, new in [(encode(contract), [*map(encode, new)]) for contract, new, _ in run]:
            start = time.perf_counter()
            decoded = contracts.decode(contract)
            step = runner.step(decoded.time, decoded, [*map(proposals.decode, new)])
            encode(step)
            if step.decision.scores:  # a tick that is held before any scorer runs would flatter the figure
                yield time.perf_counter() - start


def measure() -> dict[str, object]:
    """One tick after another, with no pause."""
    with tempfile.TemporaryDirectory() as folder:
        return {f"{n}_cameras": percentiles([*ticks(*simulate(n, range(10), folder))]) for n in range(3)}


def _turns(terms: Terms, runs: list[Run], cameras: int) -> Exchange:
    """DAM gets whole 640x480 pictures, so ours is charged for making their thumbnails."""
    seconds = (tick for _ in count() for tick in ticks(terms, runs))

    def turn(frames: Frames) -> float:
        start = time.perf_counter()
        for name in CAMERAS[:cameras]:
            thumbnail(frames[name])
        return time.perf_counter() - start + next(seconds)

    return turn


def against_dam(seed: int, steps: int) -> dict[str, object]:
    """Both take the same states and commands, in turns and with pauses, as on a robot."""
    with ExitStack() as stack:
        folder, runners = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for cameras, end in enumerate(("", "_camera")):
            terms, runs = simulate(cameras, range(seed, seed + 1 + steps // 200), folder)
            pairs = [(contract.joints, command) for run in runs for contract, _, command in run if command]
            np.save(file := Path(folder, f"steps{cameras}.npy"), np.swapaxes(pairs, 0, 1))
            runners[f"step{end}"] = _turns(terms, runs, cameras)
            runners[f"dam{end}"] = stack.enter_context(peers.turns("dam_gate", "step", file, cameras))
        found = race(runners, steps)
    blind = ratios("step_vs_dam", found["dam"], found["step"])
    return found | blind | ratios("step_vs_dam_camera", found["dam_camera"], found["step_camera"])


if __name__ == "__main__":
    print(json.dumps(measure()))
