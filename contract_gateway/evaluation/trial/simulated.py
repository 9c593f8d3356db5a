"""One run of a trial in simulation, through the real stamper, handshake and gate."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from contract_gateway.contract import images
from contract_gateway.contract.messages import Contract
from contract_gateway.evaluation.trial.plan import CONTROL, Plan
from contract_gateway.evaluation.trial.records import Outcome, Run, picture_path
from contract_gateway.policies.base import Policy
from contract_gateway.policies.loading import load_policy
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.rig import Rig
from contract_gateway.terms import Terms
from safety_gate.causes import WAITING
from safety_gate.decision import Decision
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate
from safety_gate.layout import Pixels

AFTERMATH = 0.4  # s that a run goes on once the gate has latched: the arm trails its commands, and may yet do harm
PICTURE_WIDTH = 240


class Stage(Rig, ABC):
    """A scene that can referee a run. A trial builds one for each run, as `Class(seed, regime)`."""

    @property
    @abstractmethod
    def over(self) -> bool:
        """Whether the run can end now."""

    @abstractmethod
    def finish(self) -> Outcome:
        """How the run ended. It may let things settle first."""

    def estimate(self, now: float, frames: Mapping[str, Pixels]) -> Mapping[str, Estimate]:
        """The config's estimated channels, as their nodes would publish them for these frames."""
        return {}


def perform(stage: Stage, terms: Terms, policy: Policy, seconds: float) -> list[tuple[Decision, Contract]]:
    """Lets the policy drive until the stage, a latch or the time ends the run."""
    ticks, end = [], math.inf
    for contract, _, step in drive(stage, terms, policy, seconds, estimate=stage.estimate):
        ticks.append((step.decision, contract))
        if step.decision.latched:
            end = min(end, contract.time + AFTERMATH)
        if stage.over or contract.time >= end:
            break
    return ticks


def load_scene(name: str) -> Callable[..., Stage]:
    try:
        scene = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Refusal(f"Cannot load the scene {name}: {error}. Is its module on PYTHONPATH?") from None
    if not (isinstance(scene, type) and issubclass(scene, Stage)):
        raise Refusal(f"The scene {name} must be a class that extends {__name__}.Stage.")
    return scene


def simulator(folder: Path, plan: Plan) -> Callable[[str, int], Run]:
    build = load_scene(plan.scene or "")
    configs = {arm: plan.configure(folder, arm) for arm in plan.arms}
    terms = {arm: Terms.from_config(config) for arm, config in configs.items()}
    policy = load_policy(configs[CONTROL].policy)

    def run(arm: str, number: int) -> Run:
        scenario = plan.scenarios[number]
        with closing(build(scenario.seed, scenario.regime)) as stage:
            decisions = [tick[0] for tick in perform(stage, terms[arm], policy, plan.seconds)]
            outcome = stage.finish()
            if stage.cameras:
                _keep(stage.render(next(iter(stage.cameras))), picture_path(folder, arm, number))
        return _summary(arm, number, outcome, decisions)

    return run


def _summary(arm: str, number: int, outcome: Outcome, decisions: list[Decision]) -> Run:
    peaks: dict[str, float] = {}
    for score in (score for decision in decisions for score in decision.scores if math.isfinite(score.value)):
        peaks[score.scorer] = max(peaks.get(score.scorer, 0.0), round(score.value, 3))
    holds = [each for each in decisions if each.outcome == "hold" and each.cause != WAITING]
    learned = {name.partition(":")[2] for each in decisions for name in each.certificates} | {"detector_failure"}
    blocks = [each for each in holds if each.latched or (each.cause and each.cause.kind in learned)]
    first = next(iter(blocks or holds), None)
    cause = f"{first.time:.1f} s: {first.cause.detail}" if first and first.cause else ""
    return Run(arm, number, outcome, bool(blocks), cause, peaks)


def _keep(picture: Pixels, path: Path) -> None:
    height, width, _ = picture.shape
    small = images.resize(np.ascontiguousarray(picture), (PICTURE_WIDTH, PICTURE_WIDTH * height // width))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(images.to_jpeg(small, 70).data)
