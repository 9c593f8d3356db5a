"""The link's messages. Each is one MessagePack map with a `type`; pictures follow as further ZeroMQ frames."""

from typing import Annotated, Any

import msgspec

from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.contract.handshake import MAX_HISTORY
from contract_gateway.contract.messages import Contract
from safety_gate.decision import Decision
from safety_gate.events import Driver, Session

MAX_REQUEST = 1 << 18  # bytes: twice the longest chunk for two arms
MAX_PICTURE = 1 << 26
PING, PING_TIMEOUT = 250, 1500  # ms: ZeroMQ's own heartbeat, which goes on while a policy computes

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Message(msgspec.Struct, frozen=True, tag=str.lower):
    pass


class Describe(Message, frozen=True):
    """Answered by Described. With a declaration it is a handshake that takes no control, and may be Refused."""

    declaration: Declaration | None = None


class Hello(Message, frozen=True):
    """Answered by Welcome or Refused."""

    declaration: Declaration


class Observe(Message, frozen=True):
    """Answered by Observed, at the first tick past `after` that has reached `until` or at which the gate holds."""

    after: int = -1
    until: int = -1
    cameras: tuple[str, ...] = ()
    history: Annotated[int, msgspec.Meta(ge=1, le=MAX_HISTORY)] = 1
    jpeg: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None  # quality; None sends raw RGB


class Propose(Message, frozen=True):
    """With `wait`, answered by Decided, or by Refused if it never reaches the gate."""

    session: str
    number: Count
    tick: Count
    actions: msgspec.Raw  # a list of rows of numbers
    wait: bool = False


class Episode(Message, frozen=True):
    """A new episode starts."""


class Goodbye(Message, frozen=True):
    pass


class Described(Message, frozen=True):
    schema: Schema
    mode: Driver
    max_age: dict[str, float]
    gate: str | None  # the gate file's digest


class Welcome(Message, frozen=True):
    session: Session
    schema: Schema
    drops: tuple[str, ...] = ()  # the channels and queries on offer that this consumer does not read


class Refused(Message, frozen=True):
    reason: str
    busy: bool = False


class Picture(msgspec.Struct, frozen=True):
    contract: int  # which of the reply's contracts it belongs to
    camera: str
    width: int
    height: int
    jpeg: bool


class Observed(Message, frozen=True):
    contracts: tuple[Contract, ...]  # oldest first
    pictures: tuple[Picture, ...]  # one for each frame that follows
    decision: Decision | None  # the latest, which is from the tick before
    figures: dict[str, float] = {}  # of the session's latest proposal


class Decided(Message, frozen=True):
    number: int
    decision: Decision


Request = Describe | Hello | Observe | Propose | Episode | Goodbye
Reply = Described | Welcome | Refused | Observed | Decided

encode = msgspec.msgpack.Encoder().encode
requests = msgspec.msgpack.Decoder(Request)
replies = msgspec.msgpack.Decoder(Reply)


def _plain(value: Any) -> Any:
    """Arrays and tensors become lists. Anything else goes as text, for the gateway to refuse and the gate to hold."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


_chunk = msgspec.msgpack.Encoder(enc_hook=_plain)


def encode_chunk(actions: object) -> msgspec.Raw:
    """No conversion to floats here: that would turn True into 1.0, and "5" into 5.0."""
    try:
        data = _chunk.encode(actions)
    except (OverflowError, RecursionError, TypeError):
        data = b""
    # What cannot be sent is a malformed chunk like any other, which holds the arm and leaves the session open.
    return msgspec.Raw(data if 0 < len(data) <= MAX_REQUEST - 1024 else _chunk.encode("too large to send"))
