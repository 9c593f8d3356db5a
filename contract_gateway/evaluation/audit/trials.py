"""Decision evidence: the same policy on the same scenes in closed loop, with parts of its channel collapsed."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.random import Generator
from numpy.typing import ArrayLike

from contract_gateway.config import Config
from contract_gateway.contract import degradations, handshake, interventions
from contract_gateway.contract.degradations import Slot
from contract_gateway.evaluation.audit.results import Arm
from contract_gateway.evaluation.audit.subject import seed_all
from contract_gateway.evaluation.trial.verdict import mcnemar
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.recordings.gate_file import read_gate
from contract_gateway.robot import Robot
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.lookalike import vision
from contract_gateway.sim.lookalike.cameras import CAMERAS
from contract_gateway.sim.lookalike.scene import LookAlike
from contract_gateway.sim.lookalike.starter import cached_gate
from contract_gateway.sim.lookalike.vision import CHANNEL
from contract_gateway.terms import Terms
from safety_gate.channels import channel_fault
from safety_gate.estimate import BASE, Estimate, Hypothesis
from safety_gate.frames import flat
from safety_gate.layout import Pixels
from safety_gate.outcome.grasp import CLEAR, hand
from safety_gate.target import OPEN

SECONDS = 13.0  # the longest wait for evidence, and the task, with a second to spare
ON_CUBE = 0.025  # m from between the jaws

Change = Callable[[Estimate, Generator], Estimate]

# By arm: what becomes of the estimate, and whether its age is hidden.
ARMS: dict[str, tuple[Change, bool]] = {
    "full": (lambda estimate, _: estimate, False),
    "null": (lambda estimate, random: interventions.permuted(interventions.reframed(estimate, random), random), False),
    "oracle": (lambda estimate, _: estimate, False),
    "collapsed": (lambda estimate, _: interventions.averaged(estimate), True),
    "hypotheses": (lambda estimate, _: interventions.averaged(estimate), False),
    "age": (lambda estimate, _: estimate, True),
    "negative_evidence": (lambda estimate, _: interventions.without_negative_evidence(estimate), False),
    "provenance": (lambda estimate, _: interventions.without_provenance(estimate), False),
    "correlation": (lambda estimate, _: interventions.without_correlation(estimate), False),
}


class Outcome(NamedTuple):
    success: bool
    on_cube: bool | None  # its first grasp; None if it made none


class Twin(Policy):
    """The policy with its weights as they are, shown the channel as one of ARMS has it."""

    def __init__(self, policy: Policy, robot: Robot, arm: str, seed: int) -> None:
        self._policy, (self._change, self._ageless), self._random = policy, ARMS[arm], np.random.default_rng(seed)
        # Its drops are another finding, and the scene's gate was not fitted on its training data.
        declared = handshake.completed(policy.declaration, robot.schema)
        dropped = tuple(map(str, handshake.drops(robot.schema, declared)))
        schema = structs.replace(declared.schema, units=declared.schema.units or robot.units)
        self.declaration = structs.replace(declared, schema=schema, dropped=dropped, statistics=None)

    def reset(self) -> None:
        self._policy.reset()

    def act(self, observation: Observation) -> ArrayLike:
        return self._policy.act(self._shown(observation))

    def _shown(self, seen: Observation) -> Observation:
        contract, slot = seen.contract, Slot(seen.contract.estimates.get(CHANNEL), seen.contract.channels[CHANNEL])
        session = contract.session
        if slot.estimate is None or not slot.channel.valid or session is None:
            return seen
        estimates = {CHANNEL: self._change(slot.estimate, self._random)}
        channel = degradations.fresh(None).channel if self._ageless else slot.channel
        contract = structs.replace(contract, estimates=estimates, channels=contract.channels | {CHANNEL: channel})
        hidden = channel_fault(CHANNEL, channel, session.max_age[CHANNEL])
        return Observation(
            seen.joints, seen.frames, contract, (*map(self._shown, seen.earlier),), {} if hidden else estimates
        )


def compare(
    policy: Policy, config: Config, episodes: int, seed: int, arms: Iterable[str] = ARMS, guarded: bool = False
) -> dict[str, Arm]:
    """Each arm against the first. Unless `guarded`, the gate's scores and target certificate stop nothing."""
    cameras = {name: camera for name, camera in config.cameras.items() if name in policy.declaration.schema.cameras}
    robot, gate = Robot.from_config(structs.replace(config, cameras=cameras)), read_gate(cached_gate())
    if not guarded:
        gate = replace(gate, model=replace(gate.model, shadow=True, certifiers=()).lock(gate.model.calibration))
    terms, seeds = Terms(robot, gate), np.random.default_rng([seed, 3]).integers(2**32, size=episodes).tolist()
    with closing(LookAlike()) as scene:
        runs = {
            arm: [_episode(scene, terms, Twin(policy, robot, arm, n), n, arm == "oracle") for n in seeds]
            for arm in arms
        }
    return {arm: _tally(next(iter(runs.values())), outcomes) for arm, outcomes in runs.items()}


def _episode(scene: LookAlike, terms: Terms, policy: Policy, seed: int, oracle: bool) -> Outcome:
    scene.reset(seed)
    seed_all(seed)
    rate, on_cube, was_open = terms.robot.schema.rate, None, False
    every = max(1, round(rate / terms.robot.rates[CHANNEL]))

    def look(now: float, _: Mapping[str, Pixels]) -> dict[str, Estimate]:
        if round(now * rate) % every or (not oracle and scene.stall[0] <= now < scene.stall[1]):
            return {}
        return {CHANNEL: _truth(scene) if oracle else vision.estimate({name: scene.render(name) for name in CAMERAS})}

    for contract, _, _ in drive(scene, terms, policy, SECONDS, estimate=look):
        if contract.tick % every:
            continue
        angles = scene.positions
        poses, heights, _ = hand(angles[None])
        if on_cube is None and was_open and scene.data.ctrl[5] < OPEN and heights[0] < CLEAR:
            on_cube = bool(np.hypot(*(poses[0, :2] - scene.cube[:2])) < ON_CUBE)
        was_open = scene.data.ctrl[5] >= OPEN
        if scene.succeeded:
            return Outcome(True, on_cube)
    return Outcome(False, on_cube)


def _truth(scene: LookAlike) -> Estimate:
    values, covariance = flat(scene.cube), flat(np.eye(3) * vision.SIGMA**2)
    hypotheses = (Hypothesis(1.0, values, covariance),)
    return Estimate(values, covariance=covariance, hypotheses=hypotheses, unit="m", frame=BASE)


def _tally(full: list[Outcome], outcomes: list[Outcome]) -> Arm:
    changes = [a.success - b.success for a, b in zip(full, outcomes, strict=True)]
    lost, won, grasps = changes.count(1), changes.count(-1), [each.on_cube for each in outcomes]
    p = mcnemar(lost, won, "two-sided")
    successes = sum(each.success for each in outcomes)
    return Arm(successes, (lost - won) / len(full), p, grasps.count(True), grasps.count(False))
