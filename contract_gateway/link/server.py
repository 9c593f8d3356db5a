"""The gateway's end of the link. One thread calls all of it, and none of it blocks."""

import fcntl
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import zmq

from contract_gateway.config import Link
from contract_gateway.contract import images
from contract_gateway.contract.handshake import Busy, drops
from contract_gateway.contract.messages import Proposal, Step
from contract_gateway.gateway import Gateway
from contract_gateway.link import protocol, security
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

MAX_WAITING = 16  # peers with an open request
BATCH = 16  # requests in one call, so that a flood cannot hold up a tick
QUEUE = 32  # messages each way for one peer


class LinkServer:
    def __init__(self, gateway: Gateway, link: Link, publish: Callable[[Proposal], None]) -> None:
        self._gateway, self._publish = gateway, publish
        self._controller: bytes | None = None
        self._waiting: dict[bytes, protocol.Observe] = {}
        self._awaited: tuple[str, int] | None = None
        self._figures: dict[str, float] = {}
        endpoint = security.endpoint_of(link)
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            self.socket: zmq.Socket[bytes] = stack.enter_context(context.socket(zmq.ROUTER))
            self.socket.linger, self.socket.hwm, self.socket.router_mandatory = 0, QUEUE, True
            self.socket.maxmsgsize = protocol.MAX_REQUEST
            self.socket.heartbeat_ivl, self.socket.heartbeat_timeout = protocol.PING, protocol.PING_TIMEOUT
            if link.keys:
                # For this host's own consumers. Each bind keeps the options that the socket had at the time.
                if link.endpoint:
                    self._bind(security.endpoint_of(Link()), stack)
                stack.callback(security.guard_server(self.socket, link.keys).stop)
            self._bind(endpoint, stack)
            self.close = stack.pop_all().close

    def _bind(self, endpoint: str, stack: ExitStack) -> None:
        path = Path(endpoint.removeprefix("ipc://")) if endpoint.startswith("ipc://") else None
        try:
            if path:  # ZeroMQ would take an ipc path over from a running gateway without a word
                lock = stack.enter_context(path.with_name(f"{path.name}.lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.socket.bind(endpoint)
            if path:
                path.chmod(0o600)
        except (OSError, zmq.ZMQError) as error:
            raise Refusal(f"Cannot serve {endpoint}: {error}. Is another gateway running?") from None

    def serve(self) -> None:
        """Answer the requests that have come."""
        for _ in range(BATCH):
            try:
                peer, body, *_ = self.socket.recv_multipart(zmq.DONTWAIT)
            except zmq.Again:
                return
            try:
                self._answer(peer, protocol.requests.decode(body))
            except Refusal as refusal:
                self._send(peer, protocol.Refused(str(refusal), isinstance(refusal, Busy)))
            except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
                self._gateway.refused += 1
                self._send(peer, protocol.Refused(f"The gateway cannot read this message: {str(error)[:200]}"))

    def before_tick(self) -> None:
        """An empty frame to a peer that has gone fails at once, which ends its session within one tick."""
        if self._controller:
            self._send(self._controller, None)

    def after_tick(self) -> None:
        for peer, request in list(self._waiting.items()):
            self._observe(peer, request)

    def decided(self, step: Step) -> None:
        self._gateway.decided(step)
        if self._controller and self._awaited and self._awaited in step.proposals:
            self._send(self._controller, protocol.Decided(self._awaited[1], step.decision))

    @property
    def awaits_decision(self) -> bool:
        return self._awaited is not None

    def _answer(self, peer: bytes, request: protocol.Request) -> None:
        gateway, robot = self._gateway, self._gateway.terms.robot
        if isinstance(request, protocol.Propose):
            session = request.session if peer == self._controller else ""
            if proposal := gateway.propose(session, request.number, request.tick, request.actions):
                self._awaited = (session, request.number) if request.wait else None
                self._figures = proposal.figures
                self._publish(proposal)
            elif request.wait:
                raise Refusal("The gateway dropped this proposal: it is late, too frequent or from no live session.")
        elif isinstance(request, protocol.Observe):
            self._observe(peer, request)
        elif isinstance(request, protocol.Hello):
            self.before_tick()
            dropped = tuple(map(str, drops(robot.schema, request.declaration)))
            welcome = protocol.Welcome(gateway.open(request.declaration), robot.schema, dropped)
            self._controller = peer
            self._send(peer, welcome)
        elif isinstance(request, protocol.Describe):
            if request.declaration:
                gateway.check(request.declaration)
            gate = gateway.terms.gate
            self._send(peer, protocol.Described(robot.schema, robot.mode, robot.max_age, gate.digest if gate else None))
        elif peer != self._controller:
            gateway.refused += 1
        elif isinstance(request, protocol.Episode):
            gateway.new_episode()
        else:
            self._end_session(on_purpose=True)

    def _observe(self, peer: bytes, request: protocol.Observe) -> None:
        self._waiting.pop(peer, None)
        if not self._gateway.ready(request.after, request.until):
            self._waiting[peer] = request
            if len(self._waiting) > MAX_WAITING:
                del self._waiting[next(other for other in self._waiting if other != self._controller)]
            return
        ticks = self._gateway.observe(request.cameras, request.history)
        pictures, parts = [], []
        for index, tick in enumerate(ticks):
            for name, frame in tick.frames.items():
                pictures.append(protocol.Picture(index, name, frame.shape[1], frame.shape[0], bool(request.jpeg)))
                parts.append(images.to_jpeg(frame, request.jpeg) if request.jpeg else frame)
        contracts = tuple(tick.contract for tick in ticks)
        self._send(peer, protocol.Observed(contracts, tuple(pictures), self._gateway.decision, self._figures), parts)

    def _send(self, peer: bytes, reply: protocol.Reply | None, pictures: Sequence[Pixels] = ()) -> None:
        try:
            frames: list[Any] = [peer, protocol.encode(reply) if reply else b"", *pictures]
            self.socket.send_multipart(frames, zmq.DONTWAIT, copy=False)
        except zmq.Again:
            pass  # the peer is there, but is not reading
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            if peer == self._controller:
                self._end_session(on_purpose=False)

    def _end_session(self, on_purpose: bool) -> None:
        self._controller = self._awaited = None
        self._figures = {}
        self._gateway.close(on_purpose)
