"""Everything that a gate knows, and the lock on its threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from safety_gate.calibration import Calibration
from safety_gate.certifier import Certifier
from safety_gate.errors import LockError
from safety_gate.layout import Floats, Layout
from safety_gate.limits import Limits
from safety_gate.scorers.base import Arrays, Scorer


class Lock:
    """Holds a calibration. It can be filled once and never changed."""

    __slots__ = ("_held",)
    _held: tuple[Calibration, Mapping[str, float]]

    def fill(self, calibration: Calibration) -> None:
        if hasattr(self, "_held"):
            raise LockError("the threshold is already locked; a new threshold means a new gate")
        if not all(0 < value < math.inf for value in (calibration.threshold, *calibration.scales.values())):
            raise LockError("a threshold and its scales must be finite and above zero")
        object.__setattr__(self, "_held", (calibration, MappingProxyType(dict(calibration.scales))))

    def read(self) -> tuple[Calibration, Mapping[str, float]]:
        if not hasattr(self, "_held"):
            raise LockError("the threshold is not locked yet, so nothing can be evaluated")
        return self._held

    def __setattr__(self, name: str, value: object) -> None:
        raise LockError("a locked threshold cannot be set")

    def __delattr__(self, name: str) -> None:
        raise LockError("a locked threshold cannot be removed")


@dataclass(frozen=True)
class GateModel:
    layout: Layout
    limits: Limits
    start: Floats  # the pose that `recover` returns to
    scorers: tuple[Scorer, ...] = ()
    shadow: bool = False  # scores are logged but do not veto; a scorer's failure still does
    certifiers: tuple[Certifier, ...] = ()
    diagnosis: Arrays = field(default_factory=dict)  # a `Diagnoser`'s; no decision reads it
    _lock: Lock = field(default_factory=Lock, init=False, repr=False)

    def lock(self, calibration: Calibration) -> "GateModel":
        if not self.scorers or {scorer.name for scorer in self.scorers} != set(calibration.scales):
            raise LockError("the calibration must cover exactly this gate's scorers, and there must be one")
        self._lock.fill(calibration)
        return self

    @property
    def calibration(self) -> Calibration:
        return self._lock.read()[0]

    @property
    def scales(self) -> Mapping[str, float]:
        return self._lock.read()[1]
