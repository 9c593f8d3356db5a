"""The command that goes to the arm: held, ramped in, or slewed."""

import numpy as np

from safety_gate.layout import Floats, Layout

BAND = 6.0  # degrees: a loaded arm rests a few below its command, so a hold must leave it that much
RAMP = 360.0  # degrees a second squared, from a hold until the command has caught up


class Motion:
    """Owns the last command sent. It is None until the first certified action."""

    def __init__(self, layout: Layout) -> None:
        self.command: Floats | None = None
        self.ramping = True
        self._grippers = layout.grippers
        self._band = BAND * np.array(layout.degree)
        self._gain = RAMP / layout.rate**2 * np.array(layout.degree)
        self._ramp_steps = 0
        self._clipped = False

    @property
    def holding(self) -> bool:
        return self.ramping and not self._ramp_steps

    def hold(self, measured: Floats | None) -> None:
        """Stay put. The first fresh measurement cuts a far command short; following it any further would sag."""
        self.ramping, self._ramp_steps = True, 0
        if self.command is not None and measured is not None and not self._clipped:
            self.command, self._clipped = self._near(self.command, measured), True

    def back_off(self, column: int, measured: Floats) -> None:
        """Stop pushing with one joint."""
        if self.command is not None and not self._grippers[column]:
            self.command = self.command.copy()
            self.command[column] = measured[column]

    def origin(self, target: Floats, measured: Floats) -> Floats:
        """Where the next step starts from."""
        if self.command is None:
            # A gripper commanded to its own measurement lets go of what it holds.
            return np.where(self._grippers, target.clip(measured - self._band, measured + self._band), measured)
        # The arm may have been moved during a hold.
        return self._near(self.command, measured) if self.holding else self.command

    def move(self, target: Floats, measured: Floats, speed: Floats) -> float:
        """One step on the straight line to `target`. Returns how many steps the whole way takes; 1 or less arrives."""
        origin = self.origin(target, measured)
        if self.ramping:
            self._ramp_steps += 1
            speed = np.minimum(speed, self._gain * self._ramp_steps)
        way = target - origin
        steps = float((np.abs(way) / speed).max())
        self.command = target if steps <= 1 else origin + way / steps
        self.ramping &= steps > 1
        self._clipped = False
        return steps

    def _near(self, command: Floats, measured: Floats) -> Floats:
        return np.where(self._grippers, command, command.clip(measured - self._band, measured + self._band))
