"""A chain of STS3215 servos on one serial port, in ticks, through rustypot."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import rustypot
from numpy.typing import NDArray

from contract_gateway.hardware.calibration import Calibration
from safety_gate.errors import Refusal
from safety_gate.layout import Mask, is_gripper

Ticks = NDArray[np.int64]

BAUD_RATE = 1_000_000
TIMEOUT = 0.025  # s for each of two attempts: longer than the 16 ms latency timer of some USB adapters
MODEL = 777
MULTI_TURN = 0x10  # in the phase register: positions may leave 0..4095

# What LeRobot's follower sets, and so how the arm moved in every dataset. The lock comes first, so that the rest
# lasts until power-off and leaves the EEPROM alone.
SETTINGS = {
    "lock": 1,
    "return_delay_time": 0,
    "maximum_acceleration": 254,
    "acceleration": 254,
    "p_coefficient": 16,
    "i_coefficient": 0,
    "d_coefficient": 32,
}
# These keep a gripper that holds something from burning out. A servo reads max_torque_limit only at power-on.
GRIPPER_SETTINGS = {"max_torque_limit": 500, "torque_limit": 500, "protection_current": 250, "overload_torque": 25}
STORED = {"homing_offset": "homing_offset", "range_min": "min_position_limit", "range_max": "max_position_limit"}

_DEFINITION = rustypot.Sts3215PyController.definition()
# Registers 40 to 57 hold all that a cycle needs, so one request reads them.
_FIRST, _LENGTH = 40, 18
_TORQUE, _GOAL, _POSITION = 0, 2, 16


class BusError(Refusal):
    """The port or a servo did not answer."""


class State(NamedTuple):
    """What the servos say, one entry a joint."""

    positions: Ticks
    goals: Ticks
    powered: Mask
    alarms: Ticks  # the status byte


class Servos:
    """Joints are in the order of their servo ids. Any call may raise `BusError`; the next one reopens a lost port."""

    def __init__(self, port: str, calibration: Calibration) -> None:
        self.port = port
        self.calibration = dict(sorted(calibration.items(), key=lambda item: item[1]["id"]))
        self._joints = {servo["id"]: joint for joint, servo in self.calibration.items()}
        self._ids = list(self._joints)
        self._bus: rustypot.Bus | None = None

    def call_roll(self) -> None:
        """Refuses with the name of every servo that does not answer. Slow on a dead bus."""
        missing = []
        with self._open() as bus:
            for id_, joint in self._joints.items():
                try:
                    bus.sync_read_raw_with_error([id_], 0, 1, retries=3)
                except RuntimeError:
                    missing.append(f"{joint} (id {id_})")
        if missing:
            raise BusError(f"No answer on {self.port} from {', '.join(missing)}. Check the arm's power and cables.")

    def check(self) -> None:
        """Refuses unless these are the servos of the calibration file, in position mode. Writes nothing."""
        for joint, model in self._read("model_number").items():
            if model != MODEL:
                raise Refusal(f"{joint} is servo model {model}, not an STS3215 ({MODEL}). Check the port.")
        differences = [
            f"{joint} has {field} {stored} in the servo and {self.calibration[joint][field]} in the file"
            for field, register in STORED.items()
            for joint, stored in self._read(register).items()
            if stored != self.calibration[joint][field]
        ]
        if differences:
            raise Refusal(
                f"The arm on {self.port} does not match its calibration file: {'; '.join(differences)}. "
                "Check that the port and the file are this arm's, or rest the arm and run `lerobot-calibrate`."
            )
        if wrong := [joint for joint, mode in self._read("operating_mode").items() if mode != 0]:
            raise Refusal(f"Not in position mode: {', '.join(wrong)}. Rest the arm and run `lerobot-calibrate`.")

    def configure(self) -> None:
        """Writes those of LeRobot's settings that differ. None of them needs the torque off."""
        with self._open() as bus:
            phases = self._read("phase")
            for register, value in (SETTINGS | GRIPPER_SETTINGS).items():
                for joint, present in self._read(register).items():
                    if present != value and (register in SETTINGS or is_gripper(joint)):
                        bus.write_register(self.calibration[joint]["id"], register, value, retries=1)
            for joint, phase in phases.items():
                if phase & MULTI_TURN:
                    bus.write_register(self.calibration[joint]["id"], "phase", phase & ~MULTI_TURN, retries=1)

    def state(self) -> State:
        blocks, alarms = self._bytes(_FIRST, _LENGTH)
        return State(_word(blocks, _POSITION), _word(blocks, _GOAL), blocks[:, _TORQUE] == 1, alarms)

    def write_goals(self, goals: Ticks, which: Mask) -> None:
        """Nothing acknowledges this, so it succeeds on a dead bus. A servo that gets a goal turns its torque on."""
        with self._open() as bus:
            bus.sync_write_register(np.compress(which, self._ids).tolist(), "goal_position", goals[which].tolist())

    def power(self, goals: Ticks, which: Mask) -> None:
        """Turns on the torque of each joint in `which`, once it has acknowledged its goal."""
        with self._open() as bus:
            for index in np.flatnonzero(which):
                bus.write_register(self._ids[index], "goal_position", int(goals[index]), retries=1)
                bus.write_register(self._ids[index], "torque_enable", 1, retries=1)

    def release(self) -> None:
        with self._open() as bus:
            failed = bus.set_torque(self._ids, False, retries=1)
        if failed:
            names = ", ".join(joint for id_, joint in self._joints.items() if id_ in failed)
            raise BusError(f"No answer from {names}, whose torque may still be on. Check the cables and release again.")

    def close(self) -> None:
        if self._bus is not None:
            self._bus.close()
            self._bus = None

    def _read(self, register: str) -> dict[str, int]:
        info = _DEFINITION.register(register)
        blocks, _ = self._bytes(info.addr, info.size)
        values = blocks[:, 0] if info.size == 1 else _word(blocks, 0, info.sign_bit or 16)
        return dict(zip(self.calibration, values.tolist(), strict=True))

    def _bytes(self, address: int, length: int) -> tuple[Ticks, Ticks]:
        """(J, length) bytes and (J,) alarms. Raw, since rustypot's decoding panics on a late answer's other length."""
        with self._open() as bus:
            answers = bus.sync_read_raw_with_error(self._ids, address, length, retries=1)
        if any(len(data) != length for data, _ in answers):
            raise BusError(f"Servo bus {self.port} answered an earlier request. Check the CPU load and the cables.")
        return np.array([list(data) for data, _ in answers]), np.array([status for _, status in answers])

    @contextmanager
    def _open(self) -> Iterator[rustypot.Bus]:
        if self._bus is None:
            definitions = dict.fromkeys(self._ids, _DEFINITION)
            try:
                self._bus = rustypot.Bus(self.port, BAUD_RATE, TIMEOUT, definitions)  # locks the port
            except OSError as error:
                raise BusError(
                    f"Cannot open {self.port}: {error}. Check that the arm is plugged in (`lerobot-find-port`), "
                    "that no other program has the port, and that you are in the dialout group."
                ) from None
        try:
            yield self._bus
        except (RuntimeError, OSError) as error:
            if "timed out" not in str(error):
                self.close()  # an unplugged adapter gets its name back only once we let go of it
            cause = re.sub(r"motor (\d+)", lambda match: self._joints.get(int(match[1]), match[0]), str(error))
            raise BusError(f"Servo bus {self.port} failed ({cause}). Check the arm's power and cables.") from None


def _word(blocks: Ticks, offset: int, sign_bit: int = 15) -> Ticks:
    """The little-endian sign-and-magnitude value at `offset` of each row of bytes."""
    raw = blocks[:, offset] | blocks[:, offset + 1] << 8
    sign = 1 << sign_bit
    return np.where(raw & sign, -(raw & (sign - 1)), raw)
