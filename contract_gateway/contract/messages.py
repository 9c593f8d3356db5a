"""The messages on the gateway's topics, as MessagePack. Times are seconds on the robot's monotonic clock."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from contract_gateway.contract.declaration import CONTRACT_VERSION
from safety_gate.decision import Decision
from safety_gate.estimate import Estimate
from safety_gate.events import Channel, Notice, Proposed, Sensed, Session
from safety_gate.layout import THUMBNAIL, Floats, Pixels

CONTRACT_TOPIC = "/contract_gateway/contract"
PROPOSAL_TOPIC = "/contract_gateway/proposal"
DECISION_TOPIC = "/contract_gateway/decision"


def _check_version(version: int) -> None:
    if version != CONTRACT_VERSION:
        raise ValueError(f"it has contract version {version}, and this release reads {CONTRACT_VERSION}")


class Estimated(msgspec.Struct, frozen=True):
    """What an estimator node publishes. `stamp` is on the wall clock, as a header's is."""

    stamp: float
    estimate: Estimate
    version: int = CONTRACT_VERSION

    def __post_init__(self) -> None:
        _check_version(self.version)


class Contract(msgspec.Struct, frozen=True):
    """One tick. A missing payload is absent: `joints` is None, or the camera has no thumbnail."""

    version: int
    tick: int
    time: float
    channels: dict[str, Channel]
    joints: tuple[float, ...] | None  # in the schema's order and units
    thumbnails: dict[str, bytes]  # RGB, THUMBNAIL in shape
    session: Session | None = None
    episode: int = 0
    overloaded: tuple[str, ...] = ()
    refused: int = 0  # handshakes, proposals and unreadable messages that the gateway has turned away
    estimates: dict[str, Estimate] = {}

    def __post_init__(self) -> None:
        _check_version(self.version)
        if any(len(data) != math.prod(THUMBNAIL) for data in self.thumbnails.values()):
            raise ValueError(f"a thumbnail is not {THUMBNAIL} bytes")

    def as_event(self) -> Sensed:
        joints = None if self.joints is None else np.array(self.joints)
        views = {name: np.frombuffer(data, np.uint8).reshape(THUMBNAIL) for name, data in self.thumbnails.items()}
        status = self.session, self.episode, self.overloaded
        return Sensed(self.time, self.channels, joints, views, *status, self.estimates)


@dataclass(frozen=True)
class Tick:
    """A contract, and the full frames behind its thumbnails, which travel only over the link."""

    contract: Contract
    frames: dict[str, Pixels]


class Proposal(msgspec.Struct, frozen=True):
    """A consumer's chunk, as the gateway passes it to the gate."""

    session: str
    number: int
    tick: int  # the contract that it was computed from
    basis: float  # that contract's time
    shape: tuple[int, int]  # steps, joints
    data: bytes  # little-endian float64, row by row
    error: str = ""  # why the consumer's chunk could not be read, in which case this one is empty
    original: bytes = b""  # the consumer's own chunk, where guidance changed it
    figures: dict[str, float] = {}  # what guidance found, by name
    version: int = CONTRACT_VERSION

    def __post_init__(self) -> None:
        _check_version(self.version)
        if min(self.shape) < 0 or 8 * math.prod(self.shape) != len(self.data):
            raise ValueError(f"{len(self.data)} bytes are not a chunk of shape {self.shape}")

    @property
    def actions(self) -> Floats:
        return np.frombuffer(self.data, "<f8").reshape(self.shape)

    def as_event(self) -> Proposed:
        return Proposed(self.session, self.number, self.basis, self.actions, self.error)


class Step(msgspec.Struct, frozen=True):
    """One step of the gate: its decision, and what it consumed, which is enough to take the step again."""

    number: int  # from 0 at each start of the gate
    decision: Decision
    contract: float | None  # the time of the contract that it consumed, if one came
    proposals: tuple[tuple[str, int], ...]  # by session and number
    notices: tuple[Notice, ...]
    seconds: dict[str, float] = {}  # that each scorer took
    version: int = CONTRACT_VERSION
