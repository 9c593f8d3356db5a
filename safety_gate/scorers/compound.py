"""A scorer made of several physical checks, each of which the calibration gives its own limit."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays, Scorer
from safety_gate.steps import Steps


class Compound(Scorer):
    """One column for each finding on each joint. With one limit for all, an odd pose would excuse a jump."""

    findings: Sequence[str]  # what a high score means; "{}" stands for the joint
    checks: NDArray[np.int_]  # per column, a number that the columns which share a limit have in common
    fitted_on_runs: ClassVar[bool] = False  # on those that it is calibrated on; it must then learn nothing from them

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self.parts = layout.joints * len(self.findings)
        self._limits = arrays.get("limits", np.ones(len(self.parts)))

    @abstractmethod
    def measure(self, steps: Steps) -> Floats:
        """(count, len(parts)), where 1 is the least that is worth a hold however clean the demonstrations are."""

    def score(self, steps: Steps) -> Floats:
        return self.measure(steps) / self._limits

    def explain(self, column: int) -> str:
        return self.findings[column // len(self.layout.joints)].format(self.parts[column])

    def with_limits(self, limits: Floats) -> "Compound":
        """The same scorer with each column's measure divided by its limit."""
        return type(self)(self.layout, {**self.arrays, "limits": limits})
