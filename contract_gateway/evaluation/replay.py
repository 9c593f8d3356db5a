"""A dataset's episode through the live stamper and gate: one action a step, open loop."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat

import msgspec
import numpy as np

from contract_gateway.contract.declaration import CONTRACT_VERSION
from contract_gateway.contract.messages import Contract
from contract_gateway.contract.stamper import Stamper
from contract_gateway.evaluation.player import Player
from contract_gateway.recordings.moment import Moment
from safety_gate.channels import default_max_age
from safety_gate.decision import Decision
from safety_gate.estimate import Estimate
from safety_gate.events import JOINTS, Proposed, Session
from safety_gate.gate import Gate
from safety_gate.layout import Layout, Pixels
from safety_gate.model import GateModel
from safety_gate.steps import Episode

Views = Mapping[str, Iterable[tuple[Pixels, bool]]]  # by camera and step: the thumbnail, and whether the frame changed
Latencies = Mapping[str, Sequence[float]]  # by channel and step, in seconds; inf for a sample that never arrives
STARTING = ("waiting", "no_session", "gateway_silent", "unavailable")  # what every live run begins with


class Block(msgspec.Struct):
    """Steps `start` up to, not including, `end` were held. The rest is as the first of them had it."""

    start: int
    end: int
    cause: str
    channel: str
    detail: str
    stage: str
    time: float = 0.0  # seconds into the episode
    contract: int | None = None  # its tick
    proposal: int | None = None  # its number


class EpisodeResult(msgspec.Struct):
    index: int
    steps: int = 0
    blocked_steps: int = 0
    blocks: list[Block] = []
    idle_steps: int = 0  # held while nothing was asking to move, which is no block


def moments(
    layout: Layout, episode: Episode, views: Views | None = None, latencies: Latencies | None = None, index: int = 0
) -> Iterator[Moment]:
    """`views` streams the cameras in place of the episode's own. A camera that is not given is left out."""
    if views is None:
        views = {name: zip(small, repeat(True)) for name, small in episode.views.items()}
    cameras = {name: iter(views[name]) for name in layout.cameras if name in views}
    features = {name: episode.features[name] for name in layout.estimates if name in episode.features}
    rates = dict.fromkeys((JOINTS, *cameras, *layout.estimates), layout.rate)
    max_age = {name: default_max_age(name, layout.rate) for name in rates}
    session = Session("replay", "policy", max_age, tuple(name for name in layout.cameras if name not in cameras))
    stamper = Stamper(layout, dict.fromkeys(cameras, (0, 0)), max_age, rates)
    late = {name: iter((latencies or {}).get(name, repeat(0.0))) for name in rates}

    def sense(step: int, now: float, state: list[float], pictures: dict[str, tuple[Pixels, bool]]) -> None:
        delays = {name: next(each) if now >= 0 else 0.0 for name, each in late.items()}
        if delays[JOINTS] < math.inf:
            stamper.joints(now, dict(zip(layout.joints, state, strict=True)), delays[JOINTS])
        for name, (small, changed) in pictures.items():
            if delays[name] < math.inf:
                stamper.thumbnail(name, now, small, not changed, delays[name])
        for name, rows in features.items():
            if delays[name] < math.inf:
                stamper.estimate(name, now, Estimate(tuple(rows[step].tolist())), delays[name])

    for step, (state, action) in enumerate(zip(episode.states, episode.actions, strict=True)):
        now = step / layout.rate
        pictures = {name: next(frames) for name, frames in cameras.items()}
        if step == 0:
            # The sensors were already running when the recording began, so even an arm at all zeros is believed.
            sense(0, -1 / layout.rate, np.nextafter(state, 1).tolist(), pictures)
        sense(step, now, state.tolist(), pictures)
        contract = Contract(CONTRACT_VERSION, step, now, *stamper.stamp(now), session, estimates=stamper.estimates())
        yield Moment(index, now, contract, (Proposed(session.id, step, now, action[None]),), action)


def replay(model: GateModel, episode: Episode, views: Views | None = None) -> Iterator[tuple[Contract, Decision]]:
    player = Player(lambda: Gate(model))
    for moment in moments(model.layout, episode, views):
        if moment.contract:
            yield moment.contract, player.step(moment)


class Tally:
    """Adds up one episode's decisions."""

    def __init__(self, index: int) -> None:
        self._result = EpisodeResult(index)
        self._began = 0.0
        self._moved = False
        self._idle: Block | None = None

    def add(self, decision: Decision, contract: Contract | None = None, unattended: bool = False) -> None:
        result, step = self._result, self._result.steps
        result.steps += 1
        if step == 0:
            self._began = decision.time
        if decision.outcome != "hold" or (cause := decision.cause) is None:
            self._moved = True
            return
        starting = cause.kind in STARTING and not self._moved
        idle = cause.kind == "parked" or ((unattended or starting) and not decision.latched)
        if result.blocks and result.blocks[-1].end == step and not idle:
            result.blocked_steps += 1
            result.blocks[-1].end += 1
            return
        links = decision.time - self._began, contract.tick if contract else None, decision.proposal
        block = Block(step, step + 1, cause.kind, cause.channel, cause.detail, cause.stage, *links)
        if idle:
            result.idle_steps += 1
            self._idle = block
        else:
            result.blocked_steps += 1
            result.blocks.append(block)

    def result(self) -> EpisodeResult:
        """A run that never got past its start is one block, with the cause that it ended on."""
        result = self._result
        if self._idle and result.index == 0 and result.idle_steps == result.steps:
            block = msgspec.structs.replace(self._idle, start=0, time=0.0)
            return EpisodeResult(0, result.steps, result.steps, [block])
        return result


def summarise(index: int, decisions: Iterable[Decision]) -> EpisodeResult:
    tally = Tally(index)
    for decision in decisions:
        tally.add(decision)
    return tally.result()


def blocks(model: GateModel, episode: Episode) -> list[Block]:
    return summarise(0, (decision for _, decision in replay(model, episode))).blocks
