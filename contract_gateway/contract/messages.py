"""The messages on the gateway's topics, as MessagePack. Times are seconds on the robot's monotonic clock."""

import msgspec
import numpy as np

from contract_gateway.contract.declaration import CONTRACT_VERSION
from safety_gate.events import Channel, Proposed, Sensed, Session
from safety_gate.layout import THUMBNAIL, Floats

CONTRACT_TOPIC = "/contract_gateway/contract"
PROPOSAL_TOPIC = "/contract_gateway/proposal"
DECISION_TOPIC = "/contract_gateway/decision"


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

    def as_event(self) -> Sensed:
        joints = None if self.joints is None else np.array(self.joints)
        views = {name: np.frombuffer(data, np.uint8).reshape(THUMBNAIL) for name, data in self.thumbnails.items()}
        return Sensed(self.time, self.channels, joints, views, self.session, self.episode, self.overloaded)


class Proposal(msgspec.Struct, frozen=True):
    """A consumer's chunk, as the gateway passes it to the gate."""

    session: str
    number: int
    tick: int  # the contract that it was computed from
    basis: float  # that contract's time
    shape: tuple[int, int]  # steps, joints
    data: bytes  # little-endian float64, row by row
    error: str = ""  # why the consumer's chunk could not be read, in which case this one is empty
    version: int = CONTRACT_VERSION

    @property
    def actions(self) -> Floats:
        return np.frombuffer(self.data, "<f8").reshape(self.shape)

    def as_event(self) -> Proposed:
        return Proposed(self.session, self.number, self.basis, self.actions, self.error)
