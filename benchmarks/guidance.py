"""Does guidance turn failures into successes? Simulated: paired runs of two frozen policies, with one fitted graph."""

import argparse
import json
import math
import tempfile
import time
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
from guidance_clone import ClonePolicy
from guidance_real import Nearest, check_ms, demonstrations, retrieval
from guidance_trials import KINDS, PERTURBED, Perturbed, run
from scipy.stats import sem
from threadpoolctl import threadpool_limits

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.fitting import fit_gate
from contract_gateway.policies.base import Policy
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.progress import console
from contract_gateway.robot import Robot
from contract_gateway.sim.demonstrations import record
from contract_gateway.terms import Terms
from safety_gate.scorers.base import Arrays

DEMONSTRATIONS = 50
CONSTANTS = (0.25, 0.5, 0.75, 1.0)
COUNT = len(PERTURBED)
NONE, EXPIRED = KINDS.index("none"), KINDS.index("expired")


def constant(guidance: Arrays, weight: float) -> Arrays:
    """The same guidance, with a weight network that ignores its cues."""
    logit = math.log(weight / (1 - weight + 1e-9))
    return {**guidance, "weight/weights1": 0 * guidance["weight/weights1"], "weight/bias1": np.array([logit])}


class Trials:
    def __init__(self, world: Perturbed, policies: dict[str, Policy]) -> None:
        self._world, self._policies = world, policies

    def play(self, name: str, terms: Terms, guidance: Arrays, scenes: range, kinds=KINDS) -> tuple[np.ndarray, ...]:
        """(policies, kinds, scenes) each: whether a run succeeded, and what it was held for."""
        terms = replace(terms, gate=replace(terms.gate, guidance=guidance))
        with patch("safety_gate.guidance.tracker.Filter", Nearest) if name == "nearest" else nullcontext():
            results = [
                [[run(self._world, terms, policy, kind, scene) for scene in scenes] for kind in kinds]
                for policy in self._policies.values()
            ]
        won, causes = np.moveaxis(np.array(results, object), -1, 0)
        console.print(f"{name}: {won.sum(axis=2).tolist()} of {len(scenes)}")
        return won.astype(int), causes


def shadow_figures(trials: Trials, terms: Terms, guidance: Arrays, names: list[str], scenes: range) -> dict:
    spare = range(scenes.stop, scenes.stop + max(1, len(scenes) // 10))
    best = max(CONSTANTS, key=lambda w: trials.play(f"constant {w}", terms, constant(guidance, w), spare)[0].sum())
    arms = {"unguided": {}, "guided": guidance, "constant": constant(guidance, best), "nearest": guidance}
    won = {arm: trials.play(arm, terms, arrays, scenes)[0] for arm, arrays in arms.items()}
    gains = {arm: each - won["unguided"] for arm, each in won.items() if arm != "unguided"}
    gain = gains["guided"]
    return {
        "success_gain": gain[:, :COUNT].mean(),
        "success_gain_error": sem(gain[:, :COUNT].mean(axis=(0, 1))),  # a scene is shared by kinds and policies
        "unperturbed_loss": 0 - gain[:, NONE].mean(),
        "expired_loss": 0 - gain[:, EXPIRED].mean(),
        "gain_by_policy": {
            arm: dict(zip(names, each[:, :COUNT].mean(axis=(1, 2)), strict=True)) for arm, each in gains.items()
        },
        "best_constant": best,
        "runs": len(scenes),
        "successes": {
            name: {kind: {arm: int(won[arm][p, k].sum()) for arm in arms} for k, kind in enumerate(KINDS)}
            for p, name in enumerate(names)
        },
    }


def enforcing_figures(trials: Trials, terms: Terms, guidance: Arrays, scenes: range) -> dict:
    """By kind, over both policies. A run is stopped if it was held and did not succeed."""
    kinds = KINDS[:EXPIRED]
    (won, causes), (won_guided, causes_guided) = (
        trials.play(name, terms, arrays, scenes, kinds)
        for name, arrays in {"enforcing": {}, "enforcing, guided": guidance}.items()
    )
    stopped, stopped_guided = (causes != "") & (won == 0), (causes_guided != "") & (won_guided == 0)
    counts = {
        "runs": np.ones_like(won),
        "succeeded": won,
        "stopped": stopped,
        "stopped_then_succeeded": stopped & won_guided,
        "succeeded_then_stopped": won & stopped_guided,
        "succeeded_guided": won_guided,
    }
    return {
        kind: {name: int(each[:, k].sum()) for name, each in counts.items()}
        | {"still_stopped_for": Counter(causes_guided[:, k][stopped_guided[:, k]])}
        for k, kind in enumerate(kinds)
    }


def measure(seed: int, runs: int, data: Path | None) -> dict[str, object]:
    scenes = range((seed + 1) * 10_000, (seed + 1) * 10_000 + runs)
    with tempfile.TemporaryDirectory() as scratch, closing(Perturbed()) as world:
        folder = Path(scratch, "data")
        record(folder, DEMONSTRATIONS, seed)
        policies = {"demonstration": DemonstrationPolicy(folder), "clone": ClonePolicy(folder)}
        gate = fit_gate([folder], Path(scratch, "enforcing"), units="degrees", guidance=True)
        # A shadow gate's camera scores would change nothing, and rendering for them would take most of the time.
        shadow = fit_gate([folder], Path(scratch, "shadow"), units="degrees", cameras=(), shadow=True)
        config, trials = load_config(CONFIGS / "sim.yaml"), Trials(world, policies)
        blind = Robot.from_config(msgspec.structs.replace(config, cameras={}))
        found = shadow_figures(trials, Terms(blind, shadow), gate.guidance, list(policies), scenes)
        few = scenes[: max(1, runs // 5)]
        found["enforcing"] = enforcing_figures(trials, Terms(Robot.from_config(config), gate), gate.guidance, few)
        found["check_ms"] = {frames: check_ms(*demonstrations(folder), frames) for frames in (12_500, 50_000, 200_000)}
    if data:
        found["real"] = retrieval(data / "robby-chess" / "v5")
    return found | {"cpu_seconds": round(time.process_time())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public recordings, with robby-chess in it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=50, help="for each kind, policy and method")
    given = parser.parse_args()
    with threadpool_limits(1):
        print(json.dumps(measure(given.seed, given.runs, given.data)))
