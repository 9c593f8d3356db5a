"""The gateway's logic, with no ROS, sockets or clock: one contract a tick, and one consumer in control."""

import secrets
from collections import deque

import msgspec
import numpy as np

from contract_gateway.contract import handshake, images
from contract_gateway.contract.declaration import CONTRACT_VERSION, Declaration
from contract_gateway.contract.messages import Contract, Proposal, Step, Tick
from contract_gateway.steering import Steering
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS, Session
from safety_gate.schedule import MAX_LATENCY, MAX_ROWS

MAX_PROPOSALS = 4  # a tick; more are dropped

_chunks = msgspec.msgpack.Decoder(list[list[float]])  # strict: a string or a boolean is no number


class Gateway:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.stamper = terms.robot.stamper()
        self.session: Session | None = None
        self.decision: Decision | None = None  # the gate's latest
        self.refused = 0
        self._agreement = terms.agreement
        guidance = terms.gate and terms.gate.guidance
        self._steering = Steering(terms.narrowed(), guidance) if guidance else None
        self._ticks: deque[Tick] = deque(maxlen=1)  # full frames are large, so only the history that is declared
        self._times: deque[float] = deque(maxlen=round(MAX_LATENCY * terms.robot.schema.rate) + 1)
        self._tick, self._episode, self._proposals = -1, 0, 0

    def tick(self, now: float) -> Contract:
        self._tick += 1
        self._proposals = 0
        channels, joints, thumbnails = self.stamper.stamp(now)
        status = self.session, self._episode, self.stamper.overloaded(), self.refused, self.stamper.estimates()
        contract = Contract(CONTRACT_VERSION, self._tick, now, channels, joints, thumbnails, *status)
        self._ticks.append(Tick(contract, self.stamper.frames()))
        self._times.append(now)
        if self._steering:
            self._steering.observe(contract, self.decision)
        return contract

    def check(self, consumer: Declaration) -> None:
        """Raises a refusal that lists every difference."""
        if differences := self.terms.differences(consumer):
            self.refused += 1
            raise Refusal(handshake.listed(f"The gateway refused {consumer.name}", differences))

    def open(self, consumer: Declaration) -> Session:
        self.check(consumer)
        if self.session:
            self.refused += 1
            raise handshake.Busy(
                f"The gateway refused {consumer.name}: another consumer holds control. Stop that one first."
            )
        limits = self.terms.robot.max_age
        read = (JOINTS, *consumer.schema.channels)
        max_age = {name: min(limits[name], consumer.max_age.get(name, limits[name])) for name in read}
        self.session = Session(secrets.token_hex(8), consumer.driver, max_age, consumer.optional, self._agreement)
        self._ticks = deque(self._ticks, maxlen=consumer.history)
        self._times.clear()  # a session proposes only from its own ticks
        return self.session

    def close(self, on_purpose: bool) -> None:
        """A consumer that says goodbye ends its episode. One that vanishes leaves a hold that will latch."""
        self.session = None
        self._episode += on_purpose

    def new_episode(self) -> None:
        self._episode += 1

    def decided(self, step: Step) -> None:
        before, self.decision = self.decision, step.decision
        if before and before.errand and not step.decision.errand:
            self.new_episode()  # the arm is somewhere else now, so the policy starts over

    def ready(self, after: int, until: int) -> bool:
        """Whether a consumer that saw tick `after` gets this one. It waits for `until`, unless the gate holds."""
        holding = self.decision is None or self.decision.outcome == "hold"
        return self._tick > after and (holding or self._tick >= until)

    def observe(self, cameras: tuple[str, ...], history: int) -> list[Tick]:
        """The last `history` ticks, oldest first, with these cameras' frames at the size that the schema offers."""
        sizes = self.terms.robot.schema.cameras
        return [
            Tick(tick.contract, {n: images.resize(tick.frames[n], sizes[n]) for n in cameras if n in tick.frames})
            for tick in list(self._ticks)[-history:]
        ]

    def propose(self, session: str, number: int, tick: int, actions: bytes | msgspec.Raw) -> Proposal | None:
        """The proposal for the gate, from a MessagePack list of rows; None if it has no right to be judged."""
        back = self._tick - tick
        live = self.session is not None and session == self.session.id
        if not (live and 0 <= back < len(self._times) and self._proposals < MAX_PROPOSALS):
            self.refused += 1
            return None
        self._proposals += 1
        width = len(self.terms.robot.schema.joints)
        try:
            rows = _chunks.decode(actions)
            widths = set(map(len, rows))
            if widths != {width} or len(rows) > MAX_ROWS:
                shape = f"{len(rows)} steps of {' or '.join(map(str, sorted(widths)[:3])) or 0} values"
                raise ValueError(f"it has {shape}, not 1 to {MAX_ROWS} steps of {width}")
        except (ValueError, msgspec.MsgspecError) as error:
            return Proposal(session, number, tick, self._times[-1 - back], (0, width), b"", str(error))
        data = np.array(rows, "<f8").tobytes()
        proposal = Proposal(session, number, tick, self._times[-1 - back], (len(rows), width), data)
        return self._steering.steer(proposal) if self._steering else proposal
