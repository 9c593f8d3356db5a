"""Good runs at the simulated tower: the expert's, as a LeRobot dataset, and a policy's, to calibrate on."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from contract_gateway.config import Config
from contract_gateway.contract import images
from contract_gateway.contract.units import JointMap
from contract_gateway.evaluation.trial.simulated import perform
from contract_gateway.jenga import expert
from contract_gateway.jenga.scenarios import FAMILIAR
from contract_gateway.jenga.scene import RATE, SECONDS, TASK, Scene
from contract_gateway.jenga.state import CAMERA, CHANNEL, SIZE
from contract_gateway.policies.loading import load_policy
from contract_gateway.progress import bars
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.sim.arm import JOINTS, RANGES
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal

STORED = (240, 180)
ATTEMPTS = 10
# Scenes are drawn from below every trial's seeds, so a trial never meets one that was trained or calibrated on.
TAUGHT, REHEARSED = 2**30, 2**31


def record(folder: Path, rounds: int) -> None:
    """`rounds` times the 22 demonstrations that FAMILIAR allots, in degrees."""
    units, seeds = JointMap.between(RANGES, "degrees"), itertools.count(TAUGHT)

    def demonstrate(regime: str) -> bool:
        seed, steps = next(seeds), []
        with closing(Scene(seed, regime)) as scene:
            for tick, action in enumerate(expert.plan(scene, seed)):
                picture = scene.render(CAMERA)
                tower = scene.estimate(tick / RATE, {CAMERA: picture})[CHANNEL]
                if scene.over or tower.problem:
                    break
                joints = units.from_radians(scene.positions), units.from_radians(action)
                steps.append((*joints, {CAMERA: images.resize(picture, STORED)}, {CHANNEL: tower.values}))
                scene.command(action)
                scene.advance(1 / RATE)
            if scene.finish() != "success":
                return False
        for step in steps:
            writer.add(*step)
        writer.end_episode(TASK)
        return True

    with DatasetWriter(folder, JOINTS, RATE, {CAMERA: STORED}, estimates={CHANNEL: SIZE}) as writer:
        for regime in _allotted(rounds, "Demonstrating"):
            if not any(demonstrate(regime) for _ in range(ATTEMPTS)):
                raise Refusal(f"The expert failed {ATTEMPTS} times running at {regime} towers. Check the scene.")


def rehearse(folder: Path, rounds: int, config: Config) -> None:
    """The successes among as many runs of the config's policy, behind its shadow gate."""
    terms, policy, successes = Terms.from_config(config), load_policy(config.policy), 0
    with DatasetWriter(folder, JOINTS, RATE, {}, estimates={CHANNEL: SIZE}) as writer:
        for seed, regime in enumerate(_allotted(rounds, "Rehearsing"), REHEARSED):
            with closing(Scene(seed, regime)) as scene:
                ticks = perform(scene, terms, policy, SECONDS)
                if scene.finish() != "success":
                    continue
            for decision, contract in ticks:
                if decision.scores and decision.proposed and contract.joints:
                    writer.add(contract.joints, decision.proposed, {}, {CHANNEL: contract.estimates[CHANNEL].values})
            writer.end_episode(TASK)
            successes += 1
    if successes < 2:
        raise Refusal(f"The policy succeeded {successes} times, too few to calibrate on. Train it for more steps.")


def _allotted(rounds: int, doing: str) -> Iterator[str]:
    regimes = [regime for regime, count in FAMILIAR.items() for _ in range(count)] * rounds
    with bars() as progress:
        yield from progress.track(regimes, description=doing)
