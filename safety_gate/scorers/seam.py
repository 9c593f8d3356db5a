"""Whether a policy's new chunk agrees with what was left of its last. One that keeps changing its mind is lost."""

from collections.abc import Sequence

import numpy as np

from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode, Steps

APART = 12.0  # degrees, the least that is worth a hold; calibration widens it as far as the good runs need
HORIZON = 1.0  # seconds; plans may differ freely beyond this, since both will be replaced by then


class Seam(Compound):
    name = "seam"
    findings = ("the policy's new plan for {} disagrees with its last",)
    fitted_on_runs = True  # demonstrations have no chunks

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self._horizon = int(arrays["horizon"].item())
        self._apart = APART * np.array(layout.degree)
        self.checks = layout.grippers.astype(int)  # a gripper that closes a moment sooner differs by its whole travel

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays | None:
        """None unless most of the episodes have chunks that overlap: a few could not calibrate it."""
        if 2 * sum(bool(episode.seams) for episode in episodes) <= len(episodes):
            return None
        return {"horizon": np.array([layout.steps(HORIZON)])}

    def measure(self, steps: Steps) -> Floats:
        """The root mean square difference over the overlap, and zero where no chunk has arrived."""
        apart = np.zeros((steps.count, len(self.parts)))
        for step, (new, old) in steps.seams.items():
            if overlap := min(len(new), len(old), self._horizon):
                difference = new[:overlap] - old[:overlap]
                apart[step] = np.sqrt((difference * difference).sum(axis=0) / overlap) / self._apart
        return apart
