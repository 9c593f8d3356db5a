"""An SO-101's six STS3215 servos behind a pseudo-terminal, for any program that drives the real ones."""

import fcntl
import json
import os
import select
import tempfile
import termios
import threading
import time
import tty
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.hardware.calibration import RADIANS_PER_TICK
from contract_gateway.sim.arm import HIGH, JOINTS, LOW
from contract_gateway.sim.rig import Rig
from contract_gateway.sim.sts3215 import OVERLOAD, Servo
from safety_gate.layout import Floats

HEADER, BROADCAST = b"\xff\xff", 0xFE
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83

CENTRE = 2048  # ticks at the middle of each range
HOMING_OFFSETS = (-1400, 900, 1700, -600, 300, 1200)  # as if each horn had been screwed on at random
MIDDLE = (LOW + HIGH) / 2  # of each range, in the simulator's radians
POLL = 0.005  # s


class Event(NamedTuple):
    time: float  # time.monotonic
    joint: str
    kind: Literal["goal", "torque"]
    value: int  # ticks as written, or 0 and 1


class ServoBus:
    """A follower that moves `world`, or without one a leader, which stays where `pose` puts it.

    `port` is the serial port and `log` has every goal written and every change of torque. With `realtime` the world
    keeps up with the clock, otherwise only `advance` moves it. Hold `lock` to touch the world or `servos`.
    Radians are the arm node's, from the middle of each range: the world's own, less `MIDDLE`.
    """

    def __init__(self, world: Rig | None = None, *, powered: bool = False, realtime: bool = True) -> None:
        self.world = world
        self.lock = threading.RLock()
        self.log: list[Event] = []
        self.silent = False  # nothing is heard or answered, as with a pulled cable
        self.late = False  # answers are kept back, and go out ahead of the first one after that
        self.frozen = False  # positions are answered but no longer measured

        halves = ((HIGH - MIDDLE) / RADIANS_PER_TICK).astype(int).tolist()
        self.calibration = {
            joint: {
                "id": index + 1,
                "drive_mode": 0,
                "homing_offset": HOMING_OFFSETS[index],
                "range_min": CENTRE - halves[index],
                "range_max": CENTRE + halves[index],
            }
            for index, joint in enumerate(JOINTS)
        }
        self.servos = {joint: Servo(**stored) for joint, stored in self.calibration.items()}
        self._pose = np.zeros(len(JOINTS))
        self._pivots: dict[str, float] = {}
        self._sense()
        if powered:
            for servo in self.servos.values():
                servo["goal"], servo["torque"] = servo["position"], 1

        self._realtime = realtime
        self._folder = tempfile.TemporaryDirectory(prefix="servo-bus-")
        self.port = str(Path(self._folder.name, "tty"))
        self._plugged = threading.Event()
        self.plug()

    def __enter__(self) -> "ServoBus":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.unplug()
        self._folder.cleanup()

    def write_calibration(self, path: Path) -> Path:
        """The file that `lerobot-calibrate` would have written for this arm."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.calibration, indent=4))
        return path

    @property
    def positions(self) -> Floats:
        """(6,) radians: where the joints really are."""
        with self.lock:
            return self._pose.copy() if self.world is None else self.world.positions - MIDDLE

    @property
    def goals(self) -> Floats:
        """(6,) radians: the goal registers, as written."""
        with self.lock:
            return np.array([(servo["goal"] - CENTRE) * RADIANS_PER_TICK for servo in self.servos.values()])

    @property
    def torque(self) -> list[bool]:
        with self.lock:
            return [servo["torque"] == 1 for servo in self.servos.values()]

    def pose(self, radians: ArrayLike) -> None:
        """Moves a leader by hand."""
        with self.lock:
            self._pose[:] = radians

    def advance(self, seconds: float) -> None:
        """Lets time pass, after the servos have heard all that was sent to them."""
        with self.lock:
            if self._plugged.is_set():
                self._listen()
            if self.world is None:
                return
            # The world has one torque switch, so a limp joint among powered ones only stays where it is.
            targets = self.world.positions
            for index, (joint, servo) in enumerate(self.servos.items()):
                if servo["torque"]:
                    ticks = servo.target() + servo["homing_offset"] - HOMING_OFFSETS[index]
                    radians = (ticks - CENTRE) * RADIANS_PER_TICK + MIDDLE[index]
                    targets[index] = 2 * self._pivots[joint] - radians if joint in self._pivots else radians
            self.world.torque(any(self.torque))
            self.world.command(targets)
            self.world.advance(seconds)

    def overload(self, joint: str, on: bool = True) -> None:
        """Sets a servo's overload flag, which its next goal clears."""
        with self.lock:
            servo = self.servos[joint]
            servo["status"] = servo["status"] | OVERLOAD if on else servo["status"] & ~OVERLOAD

    def reverse(self, joint: str) -> None:
        """From where it is now, the joint moves the opposite way to its goals."""
        index = JOINTS.index(joint)
        with self.lock:
            self._pivots[joint] = self.positions[index] + MIDDLE[index]

    def power_cycle(self) -> None:
        """The servos restart with the torque off and what their EEPROM holds."""
        with self.lock:
            for joint, servo in self.servos.items():
                if servo["torque"]:
                    self.log.append(Event(time.monotonic(), joint, "torque", 0))
                servo.restart()

    def plug(self) -> None:
        """A new device appears at `port`."""
        if self._plugged.is_set():
            return
        self._master, self._slave = os.openpty()
        self._heard, self._unsent = bytearray(), bytearray()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        Path(self.port).symlink_to(os.ttyname(self._slave))
        self._plugged.set()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def unplug(self) -> None:
        """The port goes away. The servos have their own supply and keep their state; only `advance` moves the world."""
        if not self._plugged.is_set():
            return
        self._plugged.clear()
        self._thread.join()
        Path(self.port).unlink()
        os.close(self._master)
        os.close(self._slave)

    def _serve(self) -> None:
        then = time.monotonic()
        while self._plugged.is_set():
            select.select([self._master], [], [], POLL)
            # A real port forgets that it was exclusive when its user is killed. Ours stays open, so it would not.
            fcntl.ioctl(self._slave, termios.TIOCNXCL)
            with self.lock:
                self._listen()
            now = time.monotonic()
            if self._realtime and now - then >= POLL:
                self.advance(now - then)
                then = now

    def _listen(self) -> None:
        """Carries out each whole packet: header, id, length, instruction, parameters, checksum."""
        heard = self._heard
        with suppress(BlockingIOError):
            while data := os.read(self._master, 4096):
                heard += data
        while len(heard) >= 4:
            if not heard.startswith(HEADER) or heard[2] == 0xFF or heard[3] < 2:
                del heard[0]
                continue
            end = 4 + heard[3]
            if len(heard) < end:
                return
            body, checksum = bytes(heard[2 : end - 1]), heard[end - 1]
            del heard[:end]
            if checksum == _checksum(body) and not self.silent:
                self._unsent += self._execute(body[0], body[2], body[3:])
                if not self.late:
                    with suppress(BlockingIOError):
                        os.write(self._master, self._unsent)
                    self._unsent.clear()

    def _execute(self, id_: int, instruction: int, parameters: bytes) -> bytes:
        self._sense()
        if instruction == PING:
            return b"".join(self._answer(joint) for joint in self._addressed(id_))
        if len(parameters) < 2:
            return b""
        address, length, rest = parameters[0], parameters[1], parameters[2:]
        if instruction in (READ, SYNC_READ):
            ids = [id_] if instruction == READ else rest
            return b"".join(self._answer(joint, address, length) for each in ids for joint in self._addressed(each))
        if instruction == SYNC_WRITE:
            for start in range(0, len(rest), length + 1):
                self._write(rest[start], address, rest[start + 1 : start + 1 + length])
        if instruction == WRITE:
            answer = b"".join(self._answer(joint) for joint in self._addressed(id_) if id_ != BROADCAST)
            self._write(id_, address, parameters[1:])
            return answer
        return b""

    def _addressed(self, id_: int) -> list[str]:
        return [joint for joint, servo in self.servos.items() if servo.connected and id_ in (servo["id"], BROADCAST)]

    def _answer(self, joint: str, address: int = 0, length: int = 0) -> bytes:
        servo = self.servos[joint]
        data = servo.memory[address : address + min(length, 253)]
        body = bytes([servo["id"], len(data) + 2, servo["status"]]) + data
        return HEADER + body + bytes([_checksum(body)])

    def _write(self, id_: int, address: int, data: bytes) -> None:
        for joint in self._addressed(id_):
            servo = self.servos[joint]
            torque = servo["torque"]
            if servo.write(address, data):
                self.log.append(Event(time.monotonic(), joint, "goal", servo["goal"]))
            if servo["torque"] != torque:
                self.log.append(Event(time.monotonic(), joint, "torque", servo["torque"]))

    def _sense(self) -> None:
        if not self.frozen:
            encoders = np.rint(self.positions / RADIANS_PER_TICK).astype(int) + CENTRE + HOMING_OFFSETS
            for servo, encoder in zip(self.servos.values(), encoders.tolist(), strict=True):
                servo.sense(encoder)


def _checksum(body: bytes) -> int:
    return ~sum(body) & 0xFF
