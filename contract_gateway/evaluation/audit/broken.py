"""Policies that declare all that the reference policy does, and each get one thing wrong. The audit must catch them."""

from contract_gateway.contract import interventions
from contract_gateway.contract.degradations import Slot
from contract_gateway.policies.reference import ReferencePolicy
from safety_gate.estimate import Estimate, Hypothesis


class AveragesHypotheses(ReferencePolicy):
    def choose(self, estimate: Estimate) -> Hypothesis:
        return interventions.averaged(estimate).hypotheses[0]


class IgnoresFrame(ReferencePolicy):
    def in_base(self, estimate: Estimate) -> Estimate:
        return estimate


class IgnoresAge(ReferencePolicy):
    def aged(self, hypothesis: Hypothesis, age: float) -> Hypothesis:
        return hypothesis


class TakesInvalidForMissing(ReferencePolicy):
    def discredits(self, slot: Slot) -> bool:
        return False


# Each with the one site that it breaks.
BROKEN = {
    AveragesHypotheses: "cube.hypotheses",
    IgnoresFrame: "cube.frame",
    IgnoresAge: "cube.age",
    TakesInvalidForMissing: "cube.validity",
}
