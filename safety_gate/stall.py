"""A stall is error, no progress and duration together."""

import numpy as np

from safety_gate.decision import Cause
from safety_gate.layout import Floats, Layout
from safety_gate.limits import PROGRESS, STALL_TIME


class Stall:
    def __init__(self, layout: Layout, error: Floats) -> None:
        self._joints = layout.joints
        self._error = np.where(layout.grippers, np.inf, error)  # a gripper closed on an object is no stall
        self._progress = PROGRESS * np.array(layout.degree)
        self._patience = layout.steps(STALL_TIME)
        self._anchor = np.full(len(layout.joints), np.inf)  # where each joint last made progress
        self._steps = np.zeros(len(layout.joints), int)

    def check(self, command: Floats, measured: Floats) -> Cause | None:
        """Call once a step. Steps in error add up until the joint moves, so a swinging command cannot hide one."""
        moved = np.abs(measured - self._anchor) > self._progress
        self._anchor = np.where(moved, measured, self._anchor)
        error = np.abs(command - measured)
        self._steps = (self._steps + (error > self._error)) * ~moved
        column = int(self._steps.argmax())
        if self._steps[column] < self._patience:
            return None
        self._steps[:] = 0
        joint, value, limit = self._joints[column], float(error[column]), float(self._error[column])
        detail = (
            f"{joint} stalled: {value:.3g} from its command (limit {limit:.3g}) with no progress for "
            f"{STALL_TIME} s. Clear the obstacle or check the servo, then reset."
        )
        return Cause("stall", "arm", "unsafe", detail, joint, value, limit, latches=True)
