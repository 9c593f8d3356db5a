"""A flight recording, with each decision joined to the contract and the proposals that it consumed."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from contract_gateway.contract import images
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC, Contract, Proposal, Step
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.flight import FORMAT, HEADER_TOPIC, JPEG, PREFIX, TEXT, UNREADABLE, Header, Version
from contract_gateway.recordings.moment import Moment
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

WAITING = 600  # contracts, and proposals, kept for the step that may consume them
_DECODERS: dict[str, msgspec.msgpack.Decoder[Any]] = {
    PREFIX + CONTRACT_TOPIC: msgspec.msgpack.Decoder(Contract),
    PREFIX + PROPOSAL_TOPIC: msgspec.msgpack.Decoder(Proposal),
    PREFIX + DECISION_TOPIC: msgspec.msgpack.Decoder(Step),
}


def is_flight(bag: Bag) -> bool:
    return HEADER_TOPIC in bag.topics()


class Flight:
    def __init__(self, bag: Bag) -> None:
        self.bag = bag
        self.header = _read_header(bag)
        self.robot = self.header.robot
        self.schema, self.task = self.robot.schema, self.header.task

    def moments(self, cameras: Sequence[str] = (), frames: bool = False) -> Iterator[Moment]:
        """An episode starts with each session and each episode event. The first also has the steps before it."""
        topics = self._frame_topics(cameras) if frames else {}
        episode, lost, restarts, number = 0, 0, 0, -1
        current: tuple[str, int] | None = None
        unattended = True
        for step, moment in self._joined(topics):
            if contract := moment.contract:
                if contract.session:
                    episode += current not in (None, (contract.session.id, contract.episode))
                    current = contract.session.id, contract.episode
                unattended = contract.session is None and (current is None or contract.episode != current[1])
            moment.episode, moment.unattended = episode, unattended
            moment.restart, moment.after_gap = step.number == 0, step.number not in (0, number + 1)
            if number < 0 < step.number:
                self.bag.note(
                    f"It starts at the gate's step {step.number}: the budget removed the rest, or it was lost."
                )
            else:
                lost += moment.incomplete + step.number - (number + 1 if step.number > number else 0)
                restarts += step.number <= number
            number = step.number
            yield moment
        if restarts:
            self.bag.note(f"The gate restarted {restarts} time(s).")
        if lost:
            self.bag.note(f"{lost} steps were lost, whole or in part: the recorder's disk was full or slow.")

    def _frame_topics(self, cameras: Sequence[str]) -> dict[str, str]:
        if absent := [name for name in cameras if self.header.frames.get(name) not in self.bag.topics()]:
            raise Refusal(
                f"{self.bag.path} has only thumbnails of {', '.join(absent)}. "
                "Record with `recorder: {frames: true}` in the config, or go on with --cameras none."
            )
        return {self.header.frames[name]: name for name in cameras}

    def _joined(self, cameras: dict[str, str]) -> Iterator[tuple[Step, Moment]]:
        contracts: deque[Contract] = deque(maxlen=WAITING)
        proposals: deque[Proposal] = deque(maxlen=WAITING)
        frames: dict[str, Pixels] = {}
        figures: dict[str, float] = {}
        for topic, _, _, raw in self.bag.messages([*_DECODERS, *cameras]):
            try:
                if topic in cameras:
                    frames = frames | {cameras[topic]: images.from_compressed(cdr.decode(JPEG, raw).data)}
                    continue
                message = _DECODERS[topic].decode(cdr.decode_bytes(raw))
            except UNREADABLE:
                self.bag.note(f"{topic} has unreadable messages, which are left out.")
                continue
            if isinstance(message, Contract):
                contracts.append(message)
            elif isinstance(message, Proposal):
                proposals.append(message)
            else:
                consumed = list(_take(message, proposals))
                figures = consumed[-1].figures if consumed else figures
                moment = _moment(message, contracts, consumed)
                moment.frames, moment.figures = frames, figures
                yield message, moment


def _take(step: Step, proposals: deque[Proposal]) -> Iterator[Proposal]:
    for key in step.proposals:
        if proposal := next((each for each in proposals if (each.session, each.number) == key), None):
            proposals.remove(proposal)  # a number that is sent twice is two proposals
            yield proposal


def _moment(step: Step, contracts: deque[Contract], consumed: list[Proposal]) -> Moment:
    decision = step.decision
    contract = (
        None if step.contract is None else next((c for c in reversed(contracts) if c.time == step.contract), None)
    )
    return Moment(
        0,
        decision.time,
        contract,
        [proposal.as_event() for proposal in consumed],
        None if decision.command is None else np.array(decision.command),
        step.notices,
        failures={score.scorer: score.failure for score in decision.scores if score.failure},
        recorded=decision,
        incomplete=len(consumed) < len(step.proposals) or (contract is None and step.contract is not None),
    )


def _read_header(bag: Bag) -> Header:
    problem = "it is empty"
    for *_, raw in bag.messages([HEADER_TOPIC], as_recorded=True):  # each file has a copy
        try:
            text = cdr.decode(TEXT, raw).data
            if (version := msgspec.json.decode(text, type=Version).format) <= FORMAT:
                return msgspec.json.decode(text, type=Header)
        except UNREADABLE as error:
            problem = str(error)
        else:
            raise Refusal(f"{bag.path} has format {version}, newer than this release's {FORMAT}. Upgrade to read it.")
    raise Refusal(f"{HEADER_TOPIC} in {bag.path} cannot be read ({problem}). Copy the recording again.")
