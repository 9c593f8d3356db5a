"""A consumer's end of the link. It needs no ROS."""

import time
from typing import TypeVar

import msgspec
import numpy as np
import zmq

from contract_gateway.config import Link
from contract_gateway.contract import images
from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.handshake import Busy
from contract_gateway.contract.messages import Tick
from contract_gateway.link import protocol, security
from safety_gate.decision import Decision
from safety_gate.errors import Refusal
from safety_gate.events import Session

TIMEOUT = 1.0  # seconds without a word from the gateway
Expected = TypeVar("Expected", bound=protocol.Message)


class LinkDown(ConnectionError):
    """The gateway does not answer, or has ended the session. A new client must shake hands again."""


class LinkClient:
    """One connection, and at most one session. `jpeg` is a quality, for links too slow for raw frames."""

    def __init__(self, link: Link | None = None, jpeg: int | None = None) -> None:
        link = link or Link()
        self.endpoint = security.endpoint_of(link)
        self.session: Session | None = None
        self.drops: tuple[str, ...] = ()  # what the handshake found this consumer not to read
        self.decision: Decision | None = None  # the latest that came with an observation
        self.rate = 0.0  # the robot's, from the handshake
        self.figures: dict[str, float] = {}  # of the latest proposal, likewise
        self.round_trip = 0.0  # seconds, as the handshake measured it
        self._jpeg, self._number = jpeg, 0
        self._socket: zmq.Socket[bytes] = zmq.Context().socket(zmq.DEALER)
        self._socket.set(zmq.MAXMSGSIZE, protocol.MAX_PICTURE)
        self._socket.set(zmq.RCVTIMEO, round(TIMEOUT * 1e3))
        self._socket.set(zmq.SNDTIMEO, round(TIMEOUT * 1e3))
        try:
            if link.keys:
                security.guard_client(self._socket, link.keys)
            self._socket.connect(self.endpoint)
        except (zmq.ZMQError, Refusal) as error:
            self.close()
            raise Refusal(f"Cannot connect to {self.endpoint}: {error}") from None

    def __enter__(self) -> "LinkClient":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(on_purpose=kind is None)

    def describe(self, declaration: Declaration | None = None) -> protocol.Described:
        """What the robot offers. With a declaration, raises what `hello` would, but takes no control."""
        return self._ask(protocol.Describe(declaration), protocol.Described)[0]

    def hello(self, declaration: Declaration) -> Session:
        self.describe()  # so that the time below is not that of connecting
        start = time.monotonic()
        welcome = self._ask(protocol.Hello(declaration), protocol.Welcome)[0]
        self.session, self.rate, self.drops = welcome.session, welcome.schema.rate, welcome.drops
        self.round_trip = time.monotonic() - start
        return self.session

    def observe(self, cameras: tuple[str, ...] = (), history: int = 1, after: int = -1, until: int = -1) -> list[Tick]:
        """The last `history` ticks, oldest first, once there is one past `after`. See `protocol.Observe`."""
        reply, parts = self._ask(protocol.Observe(after, until, cameras, history, self._jpeg), protocol.Observed)
        self.decision, self.figures = reply.decision, reply.figures
        ticks = [Tick(contract, {}) for contract in reply.contracts]
        for picture, part in zip(reply.pictures, parts, strict=True):
            if picture.jpeg:
                frame = images.from_compressed(part.buffer)
            else:
                frame = np.frombuffer(part.buffer, np.uint8).reshape(picture.height, picture.width, 3)
            ticks[picture.contract].frames[picture.camera] = frame
        return ticks

    def propose(self, tick: int, actions: object) -> None:
        """Offer (K, J) targets computed from this tick."""
        self._send(self._proposal(tick, actions, wait=False))

    def decide(self, tick: int, actions: object) -> Decision:
        """Propose, and wait for the step of the gate that consumes the proposal."""
        return self._ask(self._proposal(tick, actions, wait=True), protocol.Decided)[0].decision

    def new_episode(self) -> None:
        self._send(protocol.Episode())

    def close(self, on_purpose: bool = True) -> None:
        if self.session and on_purpose:
            self._send(protocol.Goodbye())
        self._socket.context.destroy(linger=200 if self.session and on_purpose else 0)
        self.session = None

    def _proposal(self, tick: int, actions: object, wait: bool) -> protocol.Propose:
        self._number += 1
        session = self.session.id if self.session else ""
        return protocol.Propose(session, self._number, tick, protocol.encode_chunk(actions), wait)

    def _send(self, request: protocol.Request) -> None:
        data = protocol.encode(request)
        if len(data) > protocol.MAX_REQUEST:
            raise Refusal(f"This message has {len(data)} bytes, and the link takes {protocol.MAX_REQUEST}.")
        try:
            self._socket.send(data)
        except zmq.Again:
            raise LinkDown(f"the gateway at {self.endpoint} takes no messages") from None

    def _ask(self, request: protocol.Request, expected: type[Expected]) -> tuple[Expected, list[zmq.Frame]]:
        self._send(request)
        # An observation that was asked for later is worth waiting for as long as the gateway's probes come.
        give_up = time.monotonic() + (60.0 if isinstance(request, protocol.Observe) else 3 * TIMEOUT)
        while time.monotonic() < give_up:
            try:
                head, *parts = self._socket.recv_multipart(copy=False)
            except zmq.Again:
                break
            if not len(head):
                continue
            try:
                reply = protocol.replies.decode(head.buffer)
            except msgspec.MsgspecError as error:
                raise Refusal(f"Cannot read the gateway's reply: {error}. Run one version on both sides.") from None
            if isinstance(reply, protocol.Refused):
                raise (Busy if reply.busy else Refusal)(reply.reason)
            if isinstance(reply, expected):
                return reply, parts
        raise LinkDown(f"no answer from a gateway at {self.endpoint}")
