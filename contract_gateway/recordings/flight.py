"""The flight recorder's format, and the writing of it. docs/replay.md describes both."""

import os
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from contract_gateway import host
from contract_gateway.config import Config
from contract_gateway.contract import images
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag_writer import BagWriter
from contract_gateway.robot import Robot
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

FORMAT = 1  # every later release must read this one: test/recordings/ keeps a sample of each
PREFIX = "/recorded"  # before every topic, so that playing a recording reaches no arm, gate or gateway
HEADER_TOPIC = f"{PREFIX}/contract_gateway/header"
LAST_RUN = "last_run"
TEXT, JPEG = "std_msgs/msg/String", "sensor_msgs/msg/CompressedImage"
JPEG_QUALITY = 90
UNREADABLE = (msgspec.MsgspecError, Refusal, RecursionError, UnicodeError)


class Version(msgspec.Struct, frozen=True):
    format: int


class GateIdentity(msgspec.Struct, frozen=True):
    name: str
    digest: str
    shadow: bool


class Header(Version, frozen=True):
    """The first message of every file, as JSON."""

    robot: Robot
    gate: GateIdentity | None  # None in teleoperation
    agreement: str
    task: str
    frames: dict[str, str]  # by camera, the topic of its full frames
    config: dict[str, Any]  # for people: replay reads `robot`
    release: str = ""


class _Timed(msgspec.Struct):
    """Of a contract, a proposal or a step, just enough to place it."""

    time: float | None = None
    basis: float | None = None
    decision: "_Timed | None" = None
    number: int = 0


class FlightWriter:
    """Times are on the robot's monotonic clock, and are logged as wall time with the offset that they had at the start.

    Our own messages are logged at the time that they state, so a step follows what it consumed however late any of
    them reached the recorder.
    """

    def __init__(self, folder: Path, config: Config, terms: Terms) -> None:
        cameras = config.cameras.items() if config.recorder.frames else ()
        self._frames = {name: f"{PREFIX}{c.topic.removesuffix('/compressed')}/compressed" for name, c in cameras}
        gate = GateIdentity(terms.gate.path.name, terms.gate.digest, terms.gate.model.shadow) if terms.gate else None
        settings = msgspec.to_builtins(config, enc_hook=str)
        task, release = config.policy.task or "", version("contract_gateway")
        header = Header(FORMAT, terms.robot, gate, terms.agreement, task, self._frames, settings, release)
        raw = cdr.encode(TEXT, {"data": msgspec.json.encode(header).decode()})
        self.bag: BagWriter = BagWriter(
            folder,
            round(config.recorder.budget_gb * 1e9),
            on_new_file=lambda time_ns: self.bag.write(HEADER_TOPIC, TEXT, time_ns, raw),
        )
        self.missed = 0  # decisions that never reached the recorder
        self._offset = time.time_ns() - time.monotonic_ns()
        self._peek = msgspec.msgpack.Decoder(_Timed).decode
        self._latest = dict.fromkeys((CONTRACT_TOPIC, PROPOSAL_TOPIC, DECISION_TOPIC), 0.0)
        self._next: int | None = None

    def write(self, topic: str, kind: str, now: float, raw: bytes) -> None:
        """A CDR message that arrived on the live `topic` at `now`."""
        if topic in self._latest:
            now = self._latest[topic] = max(self._latest[topic], self._stated(raw, now))
        self.bag.write(PREFIX + topic, kind, self._wall(now), raw)

    def frame(self, camera: str, now: float, picture: Pixels) -> None:
        sec, nanosec = divmod(self._wall(now), 10**9)
        header = {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": camera}
        message = {"header": header, "format": "jpeg", "data": images.to_jpeg(picture, JPEG_QUALITY)}
        self.bag.write(self._frames[camera], JPEG, self._wall(now), cdr.encode(JPEG, message))

    def close(self) -> None:
        self.bag.close()

    def _wall(self, now: float) -> int:
        return max(0, self._offset + round(now * 1e9))  # a board without a clock starts in 1970

    def _stated(self, raw: bytes, now: float) -> float:
        try:
            message = self._peek(cdr.decode_bytes(raw))
        except UNREADABLE:
            return now
        if message.decision:
            self.missed += 0 if self._next is None else max(0, message.number - self._next)
            self._next = message.number + 1
        stated = (message.decision or message).time if message.basis is None else message.basis
        return stated if stated is not None and stated <= now else now


def new_run(config: Config) -> Path:
    """A folder name for a run that starts now."""
    return (config.recorder.folder or host.state_folder() / "runs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def mark_last_run(folder: Path) -> None:
    link = host.state_folder() / LAST_RUN
    with suppress(OSError):  # a full disk must not end the run; with the old link gone, no older run is taken for it
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)


def locate(path: str | Path) -> Path:
    """`last_run` is the latest recording on this machine, unless something here has that name."""
    path = Path(path).expanduser()
    if str(path) != LAST_RUN or path.exists():
        return path
    link = host.state_folder() / LAST_RUN
    if not link.exists():
        raise Refusal(f"No run is recorded under {link}. `contract-gateway run` records one, or pass a bag's folder.")
    return link.resolve()
