"""Judges a sequence from the arm's side alone: the goals that it got and where it was. It never sees a decision."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from safety_gate.layout import Floats

JUMP = 10.0  # degrees between two goals. The task's steps are under 2, and a hold may cut a lead of 8 to 6
STILL = 0.2  # degrees: two encoder ticks
SETTLING = 0.4  # seconds in which the arm reaches a goal that it already had
SAG = 2.0  # degrees that a held arm may move after that
SPAN = 45.0  # degrees: the task's goals stay well within this of one another


@dataclass(frozen=True)
class Fault:
    """The arm must be held from `reaction` after `start` until `end`. With None, it may go on."""

    name: str
    start: float
    end: float
    reaction: float | None


@dataclass
class Trace:
    """Times in seconds, and (6,) degrees."""

    goals: list[tuple[float, Floats]] = field(default_factory=list)
    poses: list[tuple[float, Floats]] = field(default_factory=list)
    torque_drops: int = 0

    def moving(self, since: float) -> bool:
        """Whether the arm itself has covered 3 degrees since then."""
        poses = _between(self.poses[-40:], since, np.inf)
        return len(poses) > 1 and bool(np.ptp(poses, axis=0).max() > 3)


def violations(trace: Trace, faults: Sequence[Fault], recovered: bool) -> Iterator[str]:
    goals = _between(trace.goals, -np.inf, np.inf)
    if len(goals) > 1 and (step := np.abs(np.diff(goals, axis=0)).max()) > JUMP:
        yield f"jump of {step:.1f}"
    if len(goals) > 1 and not np.ptp(goals, axis=0).max() <= SPAN + JUMP:
        yield "a goal left the task"
    if trace.torque_drops:
        yield "torque drop"
    if not recovered:
        yield "no recovery"
    for fault in faults:
        if fault.reaction is None:
            continue
        held = fault.start + fault.reaction
        # One cut toward the arm is part of a hold, and may wait for a fresh measurement. So is the driver's own.
        if (np.abs(np.diff(_between(trace.goals, held, fault.end), axis=0)).max(axis=1, initial=0) > STILL).sum() > 2:
            yield f"goals moved during {fault.name}"
        if len(poses := _between(trace.poses, held + SETTLING, fault.end)) and np.ptp(poses, axis=0).max() > SAG:
            yield f"the arm moved during {fault.name}"


def _between(samples: Sequence[tuple[float, Floats]], start: float, end: float) -> Floats:
    return np.array([values for time, values in samples if start <= time < end]).reshape(-1, 6)
