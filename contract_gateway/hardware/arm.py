"""An SO-101 follower that holds, torque on, whatever goes wrong. Times are seconds on any one steady clock."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.hardware.calibration import LAST_TICK, RADIANS_PER_TICK, Calibration, midpoint
from contract_gateway.hardware.servos import BusError, Servos, State, Ticks
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Mask, is_gripper

DEGREE = LAST_TICK / 360  # ticks
BAND = round(6 * DEGREE)  # wider than a loaded joint's droop, so that a hold does not lower the arm
APPROACH_SPEED = 45 * DEGREE  # a second, toward a far goal that follows a break in the commands
OVERHANG = 15 * DEGREE  # past its range, a joint that gets torque is pulled back into it at full speed
FRESH = 0.1  # s for which a reading is evidence that the bus works
LINGER = 0.2  # s for which an overload is reported: the next goal clears the servo's own flag

ENCODER_ALARM, HEAT_ALARM = 0x02, 0x04
STRAIN_ALARMS = HEAT_ALARM | 0x08 | 0x20  # and current, and load


class Reading(NamedTuple):
    """Either positions, (J,) radians from the middle of each calibrated range, or an error."""

    positions: Floats | None
    overloaded: tuple[str, ...] = ()
    powered: bool = False  # every joint has torque
    error: str = ""


class Arm:
    """Call `read` on a steady timer: it also reconnects, and holds when no command came for `patience` seconds.

    Connecting writes nothing. Arrays are in the order of `joints`, that of the servo ids. For one thread.
    """

    def __init__(self, port: str, calibration: Calibration, patience: float = 0.25) -> None:
        if not 0 < patience < math.inf:
            raise Refusal(f"The arm's patience is {patience} s. Give a time above zero.")
        self._servos = Servos(port, calibration)
        self._patience = patience
        self.joints = tuple(self._servos.calibration)
        self.released = False

        servos = self._servos.calibration.values()
        self._zero = np.array([midpoint(servo) for servo in servos])
        self._low = np.array([servo["range_min"] for servo in servos])
        self._high = np.array([servo["range_max"] for servo in servos])
        self._body = np.array([not is_gripper(joint) for joint in self.joints])

        self._state: State | None = None  # None from a failure until the servos are checked again
        self._read_at = -math.inf
        self._strained_at = np.full(len(self.joints), -math.inf)
        self._configured = False
        self._commanded_at: float | None = None  # None while the arm holds on its own
        self._following = False  # False from a break in the commands until the goals have caught up with them
        self._asked: Ticks | None = None  # the last command
        self._asked_blind = False  # it dates from before the arm was last lost or limp
        self._fell = False  # it has been limp since a command, and nobody has chosen to move it from there yet
        self._cut: Ticks | None = None  # the goals of a hold, until the servos confirm them
        try:
            self._servos.call_roll()
            self._servos.check()
        except Refusal:
            self._servos.close()
            raise

    def read(self, now: float) -> Reading:
        """Never raises. On a dead bus it takes about 50 ms."""
        try:
            if self._state is None:
                self._servos.check()  # this may be another arm by now
            state = self._servos.state()
            self._check_positions(state)
            if self._state is not None and (self._state.powered & ~state.powered).any():
                self._lose_track()
            self._state, self._read_at = state, now
            self._fell |= self._asked is not None and not state.powered.all()
            silent = self._commanded_at is not None and now - self._commanded_at > self._patience
            if silent or self._cut is not None:
                self._hold(state)
        except Refusal as error:
            self._fail()
            return Reading(None, error=str(error))
        self._strained_at[state.alarms & STRAIN_ALARMS != 0] = now
        positions = (state.positions - self._zero) * RADIANS_PER_TICK
        return Reading(positions, self._named(now - self._strained_at <= LINGER), bool(state.powered.all()))

    def command(self, radians: ArrayLike, now: float) -> bool:
        """Sends (J,) goals, clamped to the calibrated range. False if they were dropped: released, or no bus.

        After a break in the commands, a far goal is approached slowly, and not at all if it only repeats one from
        before the arm was lost or limp.
        """
        target = self._ticks(radians)
        if self._state is not None and (not self._following or now - self._read_at > FRESH):
            self.read(now)
        self._asked_blind = self._asked_blind and self._asked is not None and np.array_equal(target, self._asked)
        self._asked = target
        state = self._state
        if state is None or self.released:
            self._asked_blind = True
            return False
        try:
            if not self._following:
                target = self._approach(target, state, now)
            self._servos.write_goals(target, np.ones_like(self._body))
        except BusError:
            self._fail()
            return False
        self._commanded_at, self._cut = now, None
        return True

    def release(self) -> None:
        """Torque off: the arm falls, so park it first. Commands are ignored until `engage`.

        Refuses if a servo did not answer, and is not tried again later, when nobody expects it.
        """
        self.released = True
        self._commanded_at = self._cut = None
        self._lose_track()
        self._servos.release()

    def engage(self) -> None:
        """Follows commands again after a release or a power cut. The first turns the torque on, where the arm is."""
        self.released = self._fell = False

    def close(self) -> None:
        """Stops a move under way and frees the port. The torque stays as it is."""
        if self._state is not None and (self._commanded_at is not None or self._cut is not None):
            with suppress(BusError):
                self._hold(self._servos.state())
        self._fail()
        self._servos.close()

    def _ticks(self, radians: ArrayLike) -> Ticks:
        try:
            goals = np.asarray(radians, dtype=float)
        except (TypeError, ValueError, OverflowError) as error:
            raise Refusal(f"A command is not numbers: {error}. Send radians for {', '.join(self.joints)}.") from None
        if goals.shape != self._zero.shape:
            raise Refusal(f"A command has shape {goals.shape}. Send one value for each of {', '.join(self.joints)}.")
        if bad := self._named(~np.isfinite(goals)):
            raise Refusal(f"The command for {', '.join(bad)} is not finite. Send radians.")
        ticks = goals.clip(-math.tau, math.tau) / RADIANS_PER_TICK + self._zero
        # Rounds down as LeRobot does; the margin lets a position that was read come back as the same tick.
        return self._clamp(np.floor(ticks + 1e-3).astype(np.int64))

    def _clamp(self, ticks: Ticks) -> Ticks:
        return ticks.clip(self._low, self._high)

    def _check_positions(self, state: State) -> None:
        if bad := self._named((state.alarms & ENCODER_ALARM != 0) | (state.positions >> 12 != 0)):
            raise Refusal(f"No valid position from {', '.join(bad)}. Rest the arm and switch its power off and on.")
        # A gripper's overload is no fault, and each further goal would undo its servo's own protection.
        if hot := self._named((state.alarms & HEAT_ALARM != 0) & ~self._body):
            raise Refusal(f"Overheating: {', '.join(hot)}. Free it of its load, and let it cool.")
        outside = abs(state.positions - self._clamp(state.positions)) > OVERHANG
        if not self.released and (bad := self._named(outside & ~state.powered)):
            raise Refusal(f"Limp, and far outside the calibrated range: {', '.join(bad)}. Move it back by hand.")

    def _approach(self, target: Ticks, state: State, now: float) -> Ticks:
        """Readies the servos, and returns the next goals on the way from where the arm is held to `target`."""
        if not self._configured:
            self._servos.configure()
            self._configured = True
        held = self._near(state) if self._commanded_at is None else self._goals(state)
        start = np.where(state.powered, held, self._clamp(state.positions))
        self._servos.power(start, ~state.powered)
        self._state = state._replace(powered=np.ones_like(state.powered))
        if self._fell:
            return start
        if (abs(target - start)[self._body] <= BAND).all():
            self._following = True
            return target
        if self._asked_blind:
            return start
        elapsed = FRESH if self._commanded_at is None else min(now - self._commanded_at, FRESH)
        step = math.ceil(APPROACH_SPEED * elapsed)
        return np.where(self._body, target.clip(start - step, start + step), target)

    def _goals(self, state: State) -> Ticks:
        """The servos' goals. One outside the range, such as the zero from power-on, stands for where the joint is."""
        return np.where(state.goals == self._clamp(state.goals), state.goals, self._clamp(state.positions))

    def _near(self, state: State) -> Ticks:
        """The servos' goals, cut to the band around their positions. The gripper keeps its own."""
        goals = self._goals(state)
        return np.where(self._body, self._clamp(goals.clip(state.positions - BAND, state.positions + BAND)), goals)

    def _hold(self, state: State) -> None:
        """Cuts the goals once, since following the measurement would let a loaded arm sink."""
        if self._cut is None:
            self._cut, self._commanded_at, self._following = self._near(state), None, False
        unconfirmed = state.powered & (state.goals != self._cut)
        if unconfirmed.any():
            self._servos.write_goals(self._cut, unconfirmed)
        else:
            self._cut = None

    def _fail(self) -> None:
        if self._cut is not None:
            self._cut, self._commanded_at = None, -math.inf  # cut again, around wherever the arm turns out to be
        self._state = None
        self._lose_track()

    def _lose_track(self) -> None:
        """The arm may have moved by itself, and its servos may have restarted."""
        self._following = self._configured = False
        self._asked_blind = True

    def _named(self, which: Mask) -> tuple[str, ...]:
        return tuple(self.joints[index] for index in np.flatnonzero(which))
