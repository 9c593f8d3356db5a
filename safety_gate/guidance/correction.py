"""What a full correction of a chunk would be, and the cues that its weight is judged by."""

from dataclasses import dataclass

import numpy as np

from safety_gate.guidance import slip
from safety_gate.guidance.basins import Basins, beyond
from safety_gate.guidance.graph import STRIDE
from safety_gate.guidance.tracker import SEGMENT, Moment, Segment, lasting_slip
from safety_gate.layout import Floats, Layout

RETURN = 60.0  # degrees a second at which the arm is led to its target: half of the lowest speed limit


@dataclass(frozen=True)
class Correction:
    change: Floats  # (K, A) the tracking chunk less the policy's
    cues: Floats


class Corrector:
    def __init__(self, layout: Layout, basins: Basins, slack: Floats) -> None:
        """`slack` is the (A,) slip that a basin holds."""
        self._basins, self._slack, self._arm, self._step = basins, slack, ~layout.grippers, RETURN / layout.rate
        times = np.arange(layout.steps(SEGMENT)) / layout.rate
        self._smoothing = (1 - np.abs(times[:, None] - times) / STRIDE).clip(0)

    def correct(self, moment: Moment, segment: Segment, chunk: Floats) -> Correction | None:
        """For the policy's (K, J) chunk, in degrees. None while the arm is inside its basin."""
        arm, basins = self._arm, self._basins
        pose, rows = moment.poses[-1, arm], chunk[:, arm]
        outside = basins.excess(segment.nodes[:1], pose - segment.states[:1, arm])[0]
        slipped = beyond(lasting_slip(moment)[arm], self._slack).clip(-slip.LARGEST, slip.LARGEST)
        if not (outside.any() or slipped.any()):
            return None

        # The target keeps the policy's aim within each basin along the segment, and lies on the boundary otherwise.
        count, steps = min(len(rows), len(segment.nodes)), np.arange(len(rows))
        reference = segment.actions[:count, arm]
        pull = basins.pull(segment.nodes[:count], rows[:count] - reference) * outside.any()
        smoothing = self._smoothing[:count, :count]  # basins change from node to node, and the arm must not jerk
        pull = smoothing @ pull / smoothing.sum(axis=1, keepdims=True)
        fading = (2 - (steps[:, None] + 1) / count).clip(0, 1)  # over the rows past the segment
        target = rows + pull[steps.clip(max=count - 1)] * fading - slipped

        # The first row is saturated: one step from where the last command leads. Later rows close the rest as slowly.
        gap = moment.commands[-1, arm] + segment.actions[:2, arm][-1] - reference[0] - target[0]
        target += gap * (1 - (steps[:, None] + 1) * self._step / max(np.abs(gap).max(), 1e-9)).clip(0)

        theirs, ours = rows[count - 1] - pose, reference[-1] - segment.states[0, arm]
        wide = len(outside) // 2 + 1
        vectors = outside[:wide], outside[wide:], slipped, pull[-1], theirs, ours, pose - moment.poses[0, arm]
        sizes = np.sqrt([vector @ vector for vector in vectors])
        belief, agreement = moment.belief, theirs @ ours / (sizes[4] * sizes[5] + 1)
        cues = np.log1p([*sizes, belief.strangeness, max(belief.surprise, 0)])
        return Correction(target - rows, np.append(cues, [agreement, segment.share, segment.progress]))
