"""A policy that honours the whole contract: it picks the marked cube, and waits while it cannot tell where that is."""

import math

import numpy as np

from contract_gateway.contract import readouts
from contract_gateway.contract.declaration import Declaration, Obligation, Schema
from contract_gateway.contract.degradations import Slot
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.sim.arm import JOINTS
from contract_gateway.sim.lookalike import route
from contract_gateway.sim.lookalike.vision import CHANNEL
from contract_gateway.sim.world import RATE
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate, Hypothesis
from safety_gate.frames import express
from safety_gate.hypotheses import spread
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import CLEAR, hand

CONFIDENCE = 0.8  # the weight that the likeliest hypothesis needs
AIM = 0.012  # m: the most standard deviation to act on, about the play between the open jaws
DRIFT = 0.02  # m/s at which a cube that is not watched may move
CHUNK = 24
ASTRAY = 14.0  # degrees from its command, past which the arm was held and is not just trailing
NOTHING = np.zeros(5)


class ReferencePolicy(Policy):
    declaration = Declaration(
        "the reference policy",
        "policy",
        Schema(JOINTS, RATE, "degrees", estimates={CHANNEL: 3}),
        optional=(CHANNEL,),
        dropped=("top", "side"),
        queries={
            CHANNEL: (
                *("hypotheses", "covariance", "frame", "age", "validity"),
                *("observability", "provenance", "negative_evidence"),
            )
        },
        obligations=(
            Obligation(CHANNEL, "reframed", "same"),
            Obligation(CHANNEL, "permuted", "same"),
            Obligation(CHANNEL, "ambiguous", "fallback"),
            Obligation(CHANNEL, "uncertain", "fallback"),
            Obligation(CHANNEL, "unobservable", "fallback"),
            Obligation(CHANNEL, "old", "fallback", age=1.0),
            Obligation(CHANNEL, "invalid", "fallback"),
        ),
    )

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.representation = NOTHING  # the cube's place, its weight and its spread: all that `act` decides from
        self._known: tuple[Slot, float] | None = None  # the last evidence, and the time of its contract
        self._steps: list[tuple[Floats, int, int]] = []
        self._tick = 0
        self._stops: Floats | None = None  # fixed once the hand is down, where it hides the cube

    def act(self, observation: Observation) -> Floats:
        joints, elapsed = observation.joints, observation.contract.tick - self._tick
        row, stage, waited = self._steps[min(elapsed, CHUNK - 1)] if self._steps else (joints, 0, 0)
        if np.abs(row - joints)[:5].max() > ASTRAY:
            row, waited = np.append(joints[:5], row[5]), 0
        high = hand(route.UNITS.to_radians(joints)[None])[1][0] >= CLEAR
        if self._stops is None or (stage < 2 and (high or not stage)):
            self.representation = self.encode(observation)
            *place, weight, sigma = self.representation
            stops = route.poses(np.array(place)) if weight >= CONFIDENCE and sigma <= AIM else None
            # A target that has moved is approached from above again.
            if stops is None or self._stops is None or np.abs(stops[1] - self._stops[1]).max() > 5:
                stage = waited = 0
            self._stops = stops
        stay = [(row, 0, 0)] * CHUNK
        self._steps = stay if self._stops is None else route.follow(row, self._stops, stage, waited, CHUNK)
        self._tick = observation.contract.tick
        return np.array([step[0] for step in self._steps])

    def encode(self, observation: Observation) -> Floats:
        """`observation.estimates` hides what is stale or invalid. The contract tells those apart, so read that."""
        contract = observation.contract
        slot = Slot(contract.estimates.get(CHANNEL), contract.channels[CHANNEL])
        if slot.channel.valid:
            self._known = slot, contract.time
        elif self.discredits(slot):
            self._known = None
        if self._known is None:
            return NOTHING
        (estimate, channel), seen = self._known
        if estimate is None or estimate.observability == "unobservable":
            return NOTHING
        try:
            best = self.choose(self.in_base(estimate))
        except Refusal:
            return NOTHING
        best = readouts.inflate(best, readouts.trust(channel, math.inf) or 0.0)  # for its health; age comes next
        best = self.aged(best, (channel.age or 0.0) + contract.time - seen)
        return np.array([*best.values, best.weight, min(spread(best.covariance), 1.0)])

    def discredits(self, slot: Slot) -> bool:
        """Silence only lets the last evidence age. An estimator that says it cannot tell takes that evidence back."""
        return slot.channel.available

    def in_base(self, estimate: Estimate) -> Estimate:
        return express(estimate, unit="m")

    def choose(self, estimate: Estimate) -> Hypothesis:
        return readouts.fuse(readouts.top(estimate, 1).kept[0], estimate.provenance)

    def aged(self, hypothesis: Hypothesis, age: float) -> Hypothesis:
        return readouts.propagate(hypothesis, age, DRIFT)
