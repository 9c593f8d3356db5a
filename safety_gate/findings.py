"""The certificates of one step."""

from collections.abc import Iterable

from safety_gate.decision import Cause, Score, State
from safety_gate.layout import Floats


class Findings:
    """Every constraint is unknown until its check has run and passed."""

    def __init__(self, constraints: Iterable[str]) -> None:
        self.states: dict[str, State] = dict.fromkeys(constraints, "unknown")
        self.cause: Cause | None = None  # the first fault, unless a later one latches
        self.target: Floats | None = None
        self.proposal: int | None = None
        self.scores: list[Score] = []

    def certify(self, constraint: str, fault: Cause | None) -> None:
        self.states[constraint] = fault.state if fault else "safe"
        if fault and (self.cause is None or fault.latches > self.cause.latches):
            self.cause = fault

    @property
    def all_safe(self) -> bool:
        return all(state == "safe" for state in self.states.values())
