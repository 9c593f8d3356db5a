"""Does the gate stop a good policy? Simulated: paired runs on unseen scenes, enforcing against shadow."""

import argparse
import json
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.fitting import fit_gate
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.progress import bars
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.demonstrations import record
from contract_gateway.sim.world import World
from contract_gateway.terms import Terms

SECONDS = 10


def run(world: World, terms: Terms, policy: DemonstrationPolicy, scene: int) -> tuple[bool, str]:
    """Whether the cube ended on the mat, and the cause of the first hold. The policy takes 1 to 6 ticks to answer."""
    world.reset(scene)
    cause, started = "", False
    for _, _, step in drive(world, terms, policy, SECONDS, latency=1 + scene % 6):
        decision = step.decision
        started |= decision.proposal is not None
        if started and decision.outcome == "hold" and decision.cause:
            cause = cause or decision.cause.kind
    return world.succeeded, cause


def measure(seed: int, runs: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch, closing(World()) as world, bars() as progress:
        folder = Path(scratch)
        record(folder / "data", seed=seed)
        policy, results = DemonstrationPolicy(folder / "data"), {}
        for name in ("shadow", "enforcing"):
            gate = fit_gate([folder / "data"], folder / name, units="degrees", shadow=name == "shadow")
            terms = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=gate.path))
            scenes = progress.track(range((seed + 1) * 10_000, (seed + 1) * 10_000 + runs), description=name)
            results[name] = [run(world, terms, policy, scene) for scene in scenes]
    good = [cause for (succeeded, _), (_, cause) in zip(*results.values(), strict=True) if succeeded]
    return {
        "runs": runs,
        **{f"success_{name}": sum(succeeded for succeeded, _ in found) / runs for name, found in results.items()},
        "good_runs": len(good),
        "good_runs_held": sum(map(bool, good)),
        "causes": Counter(filter(None, good)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=100)
    given = parser.parse_args()
    print(json.dumps(measure(given.seed, given.runs)))
