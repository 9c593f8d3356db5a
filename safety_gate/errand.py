"""The gate's own slow move to a known pose: the exit from any hold."""

import numpy as np

from safety_gate.decision import Cause
from safety_gate.events import Order
from safety_gate.layout import Floats
from safety_gate.model import GateModel

SPEED = 30.0  # degrees a second
LANDING = 15.0  # degrees from the pose within which the floor is no bar: a folded arm lies on the table


class Errand:
    """The gripper keeps its command on the way. `recover` then moves it to the start pose's; `park` leaves it."""

    def __init__(self, order: Order, model: GateModel, pose: Floats) -> None:
        self.order = order
        self._pose, self._limits = pose, model.limits
        self._speed = SPEED / model.layout.rate * np.array(model.layout.degree)
        self._arm = ~model.layout.grippers
        self._landing = LANDING * np.array(model.layout.degree)

    def next(self, command: Floats) -> tuple[Floats, Cause | None]:
        """The next step from `command`, or why there is none."""
        way = self._way(command)
        # Where the straight line dips under the floor, one joint at a time may still get there.
        ways = [way, *(single for single in np.diag(way) if single.any())]
        fault, landing = None, (np.abs(way) <= self._landing)[self._arm].all()
        for candidate in ways:
            step = command + candidate / max(1.0, float((np.abs(candidate) / self._speed).max()))
            fault = None if landing else self._limits.floor_fault(step[None], command)
            if fault is None:
                break
        return step, fault

    def arrived(self, command: Floats | None) -> bool:
        return command is not None and not self._way(command).any()

    def _way(self, command: Floats) -> Floats:
        way = self._pose - command
        way[np.abs(way) < 1e-6 * self._speed] = 0.0
        return way * self._arm if self.order == "park" or way[self._arm].any() else way
