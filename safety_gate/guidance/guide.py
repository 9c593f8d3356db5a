"""Fitted guidance: a moment and the policy's chunk in, a blended chunk out."""

from dataclasses import dataclass

import numpy as np

from safety_gate.guidance.basins import Basins
from safety_gate.guidance.correction import Corrector
from safety_gate.guidance.graph import Graph
from safety_gate.guidance.network import Network
from safety_gate.guidance.tracker import Moment, Tracker
from safety_gate.guidance.weight import weigh
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays

DONE = 0.97  # progress past which there is nothing left to steer toward, and a policy may start over


@dataclass(frozen=True)
class Steered:
    chunk: Floats  # the policy's own array where the weight is zero
    progress: float
    weight: float


class Guide:
    """Feed `tracker.observe` every tick, and `steer` each chunk from the moment that it was computed for."""

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        def part(name: str) -> Arrays:
            return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{name}/")}

        self.tracker = Tracker(layout, Graph(**part("graph")), Network(part("head")), arrays["servos"])
        self._corrector = Corrector(layout, Basins(**part("basins")), arrays["slack"])
        self._weight = Network(part("weight"))
        self._degree, self._arm = np.array(layout.degree), ~layout.grippers

    def steer(self, moment: Moment, chunk: Floats) -> Steered:
        """`chunk` is (K, J) finite targets in the data's units. Grippers pass through untouched."""
        segment = self.tracker.read(moment)
        correction = self._corrector.correct(moment, segment, chunk / self._degree)
        if correction is None or segment.progress > DONE:
            return Steered(chunk, segment.progress, 0.0)
        weight, blended = weigh(self._weight, correction.cues), chunk.copy()
        blended[:, self._arm] += weight * correction.change * self._degree[self._arm]
        return Steered(blended, segment.progress, weight)
