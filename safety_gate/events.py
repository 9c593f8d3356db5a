"""What goes into a step of the gate. Times are seconds on one monotonic clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from safety_gate.decision import Cause
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Pixels

JOINTS = "joints"  # the name of the joint channel; any other is named after its camera or estimate

Driver = Literal["policy", "teleoperation"]
Order = Literal["stop", "reset", "recover", "park"]


class Channel(msgspec.Struct, frozen=True):
    """What is known about one sensor. Whether it is stale is for the reader to judge, against its own limit."""

    available: bool = False  # there is a payload
    valid: bool = False  # the payload counts as evidence
    reason: str = ""  # why not, in one word, such as "frozen"
    detail: str = ""
    age: float | None = None  # since capture; None if never seen
    latency: float = 0.0  # from capture to arrival
    interval: float | None = None  # between the last two arrivals
    health: float = 0.0  # the recent share of the expected samples that came and were valid
    camera: bool = False


class Session(msgspec.Struct, frozen=True):
    """The consumer that passed the handshake and holds control."""

    id: str
    driver: Driver
    max_age: dict[str, float]  # every channel that it reads
    optional: tuple[str, ...] = ()
    agreement: str = ""  # digest of the robot's schema and the gate file that the handshake checked


@dataclass(slots=True)
class Sensed:
    """One tick of the sensors."""

    time: float
    channels: Mapping[str, Channel]
    joints: Floats | None
    views: Mapping[str, Pixels] = field(default_factory=dict)
    session: Session | None = None
    episode: int = 0  # any change starts a new episode
    overloaded: tuple[str, ...] = ()  # joints whose servo reports overload
    estimates: Mapping[str, Estimate] = field(default_factory=dict)


@dataclass(slots=True)
class Proposed:
    """A chunk of (K, J) joint targets, one a step, computed from the tick at time `basis`."""

    session: str
    number: int  # rises within a session
    basis: float
    actions: Floats
    error: str = ""  # why it could not be read as numbers, if it could not


@dataclass(slots=True)
class Followed:
    """Open-loop replay only: the command that the recorded arm got at this step, whatever the gate decides."""

    command: Floats


class Ordered(msgspec.Struct, frozen=True, tag="order"):
    """An operator's command."""

    order: Order


class Rivals(msgspec.Struct, frozen=True, tag="rivals"):
    """How many others now publish on the command topic."""

    count: int


class Unheard(msgspec.Struct, frozen=True, tag="unheard"):
    """A command topic that no controller now listens on. Empty once each has one."""

    topic: str


class Relatched(msgspec.Struct, frozen=True, tag="relatched"):
    """The latch that was in force when the gate last ran."""

    cause: Cause


Notice = Ordered | Rivals | Unheard | Relatched  # the events that a decision records whole
Event = Sensed | Proposed | Followed | Notice
