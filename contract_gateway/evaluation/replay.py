"""A dataset's episode through the live stamper and gate: one action a step, open loop."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat

import msgspec
import numpy as np

from contract_gateway.contract.declaration import CONTRACT_VERSION
from contract_gateway.contract.messages import Contract
from contract_gateway.contract.stamper import Stamper
from safety_gate.channels import default_max_age
from safety_gate.decision import Decision
from safety_gate.events import JOINTS, Followed, Proposed, Session
from safety_gate.gate import Gate
from safety_gate.layout import Pixels
from safety_gate.model import GateModel
from safety_gate.steps import Episode

Views = Mapping[str, Iterable[tuple[Pixels, bool]]]  # by camera and step: the thumbnail, and whether the frame changed


class Block(msgspec.Struct):
    """Steps `start` up to, not including, `end` were held. The cause is that of the first."""

    start: int
    end: int
    cause: str
    channel: str
    detail: str
    stage: str


class EpisodeResult(msgspec.Struct):
    index: int
    steps: int = 0
    blocked_steps: int = 0
    blocks: list[Block] = []


def replay(model: GateModel, episode: Episode, views: Views | None = None) -> Iterator[tuple[Contract, Decision]]:
    """`views` streams the cameras in place of the episode's own. A camera that is not given is left out."""
    layout = model.layout
    if views is None:
        views = {name: zip(small, repeat(True)) for name, small in episode.views.items()}
    cameras = {name: iter(views[name]) for name in layout.cameras if name in views}
    rates = dict.fromkeys((JOINTS, *cameras), layout.rate)
    max_age = {name: default_max_age(name, layout.rate) for name in rates}
    session = Session("replay", "policy", max_age, tuple(name for name in layout.cameras if name not in cameras))
    stamper, gate = Stamper(layout, dict.fromkeys(cameras, (0, 0)), max_age, rates), Gate(model)
    for step, (state, action) in enumerate(zip(episode.states, episode.actions, strict=True)):
        now = step / layout.rate
        pictures = {name: next(frames) for name, frames in cameras.items()}
        if step == 0:
            # The sensors were already running when the recording began, so even an arm at all zeros is believed.
            stamper.joints(-1 / layout.rate, dict(zip(layout.joints, np.nextafter(state, 1).tolist(), strict=True)))
            for name, (small, _) in pictures.items():
                stamper.thumbnail(name, -1 / layout.rate, small, same=False)
        stamper.joints(now, dict(zip(layout.joints, state.tolist(), strict=True)))
        for name, (small, changed) in pictures.items():
            stamper.thumbnail(name, now, small, same=not changed)
        contract = Contract(CONTRACT_VERSION, step, now, *stamper.stamp(now), session)
        proposal = Proposed(session.id, step, now, action[None])
        yield contract, gate.step(now, (contract.as_event(), proposal, Followed(action)))


def summarise(index: int, decisions: Iterable[Decision]) -> EpisodeResult:
    result = EpisodeResult(index)
    for step, decision in enumerate(decisions):
        result.steps += 1
        if decision.outcome != "hold" or (cause := decision.cause) is None:
            continue
        result.blocked_steps += 1
        if result.blocks and result.blocks[-1].end == step:
            result.blocks[-1].end += 1
        else:
            result.blocks.append(Block(step, step + 1, cause.kind, cause.channel, cause.detail, cause.stage))
    return result


def blocks(model: GateModel, episode: Episode) -> list[Block]:
    return summarise(0, (decision for _, decision in replay(model, episode))).blocks
