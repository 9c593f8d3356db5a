"""Any named fault in a recorded episode, and the score of the gate's answer to it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from contract_gateway.contract.messages import Contract
from contract_gateway.evaluation import action_faults, view_faults
from contract_gateway.evaluation.replay import EpisodeResult, moments
from contract_gateway.recordings.moment import Moment
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS, Channel
from safety_gate.layout import Floats, Layout
from safety_gate.model import GateModel
from safety_gate.steps import Episode

DEGRADATIONS = ("mask", "missing", "stale", "latency", "bias", "corruption", "frozen")  # of one channel
OUTAGES = ("nan", "silence", "scorer")  # of the policy or the gate
FAULTS = (*DEGRADATIONS, *OUTAGES, *action_faults.FAULTS, *view_faults.FAULTS)

PASSING = 1.0  # seconds that a degradation or an outage lasts unless told otherwise
LATENCY = 0.3  # seconds, past every default age limit
BIAS, GLARE = 30.0, 80  # degrees on every joint; levels on every pixel
GROSS = 30.0  # degrees by which a command is moved for a fault to count as gross
AFTERMATH = 0.5  # seconds after a fault in which a new hold is still its doing


class Response(msgspec.Struct):
    """The fault was there from step `start` up to `end`. Times are seconds, and None means never."""

    start: int
    end: int
    gross_from: int | None  # the first step at which it moved a command by GROSS
    time_to_stop: float | None  # from `gross_from`, or else from `start`
    time_held: float
    time_to_resume: float | None  # from `end`
    false_stops: int  # holds that began before the fault, or well after it


@dataclass(frozen=True)
class Injection:
    """`fault` is NAME or NAME:TARGET. It starts a third of the way into the episode."""

    fault: str
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.name not in FAULTS:
            raise Refusal(f"There is no fault named {self.name!r}. The faults are {', '.join(FAULTS)}.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise Refusal(f"A fault cannot last {self.seconds} s. Give --inject-for a time above zero.")

    @property
    def name(self) -> str:
        return self.fault.partition(":")[0]

    @property
    def target(self) -> str:
        return self.fault.partition(":")[2]

    def span(self, layout: Layout, episode: Episode) -> slice:
        passing = self.name in (*DEGRADATIONS, *OUTAGES) and self.name != "missing"
        seconds, start, length = self.seconds or PASSING * passing, action_faults.onset(episode), len(episode.states)
        steps = layout.steps(min(seconds, length / layout.rate)) if seconds else length
        return slice(start, min(length, start + steps))

    def moments(self, model: GateModel, layout: Layout, episode: Episode, index: int) -> Iterator[Moment]:
        name, span = self.name, self.span(layout, episode)
        channel = self._channel(layout, episode) if name in DEGRADATIONS else ""
        scorer = self._pick([each.name for each in model.scorers], "scorer") if name == "scorer" else ""
        latencies, changed = np.zeros(len(episode.states)), np.ones(len(episode.states), bool)
        latencies[span] = {"missing": math.inf, "stale": math.inf, "latency": LATENCY}.get(name, 0.0)
        changed[span] = name != "frozen"
        faulty = self._edited(layout, episode)
        views = {c: zip(small, changed | (c != channel), strict=True) for c, small in faulty.views.items()}
        for step, moment in enumerate(moments(layout, faulty, views, {channel: latencies.tolist()}, index)):
            if span.start <= step < span.stop and moment.contract:
                if name == "mask":
                    moment.contract = _masked(moment.contract, channel)
                elif name == "silence":
                    moment.proposals = ()
                elif name == "nan":
                    moment.proposals = [replace(each, actions=each.actions * math.nan) for each in moment.proposals]
                elif name == "scorer":
                    moment.failures = {scorer: "was made to fail"}
            yield moment

    def score(self, layout: Layout, episode: Episode, result: EpisodeResult) -> Response:
        span, rate = self.span(layout, episode), layout.rate
        moved = np.abs(self._edited(layout, episode).actions - episode.actions) / layout.degree
        gross = next(iter(np.flatnonzero((moved >= GROSS).any(axis=1)).tolist()), None)
        own = [block for block in result.blocks if span.start <= block.start < span.stop + layout.steps(AFTERMATH)]
        since = span.start if gross is None else gross
        stop = next((max(block.start, since) for block in own if block.end > since and block.start < span.stop), None)
        resumed = own and span.stop < result.steps and own[-1].end < result.steps
        return Response(
            span.start,
            span.stop,
            gross,
            None if stop is None else (stop - since) / rate,
            sum(block.end - block.start for block in own) / rate,
            max(0, own[-1].end - span.stop) / rate if resumed else None,
            len(result.blocks) - len(own),
        )

    def _pick(self, offered: list[str], what: str) -> str:
        if not offered or self.target not in ("", *offered):
            raise Refusal(f"{self.fault} finds no such {what}. There are: {', '.join(offered) or 'none'}.")
        return self.target or offered[0]

    def _channel(self, layout: Layout, episode: Episode) -> str:
        cameras = [name for name in layout.cameras if name in episode.views]
        if self.name == "frozen":
            return self._pick(cameras, "camera")
        return self._pick([JOINTS, *cameras, *layout.estimates], "channel")

    def _edited(self, layout: Layout, episode: Episode) -> Episode:
        span = self.span(layout, episode)
        if self.name in OUTAGES:
            return episode
        if self.name in action_faults.FAULTS:
            faulty = action_faults.inject(self.fault, layout, episode, span.start)
        elif self.name in view_faults.FAULTS:
            faulty = view_faults.inject(episode, self.name, span.start, self.target or None)
        elif (channel := self._channel(layout, episode)) == JOINTS:
            faulty = replace(episode, states=self._degraded(layout, episode.states, span, np.array(layout.degree)))
        elif channel in episode.views:
            faulty = replace(episode, views={channel: self._degraded(layout, episode.views[channel], span, None)})
        else:
            rows = episode.features[channel]
            faulty = replace(episode, features={channel: self._degraded(layout, rows, span, np.nanstd(rows, 0) / 10)})

        def within(clean: NDArray[Any], changed: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([clean[: span.start], changed[span], clean[span.stop :]])

        return Episode(
            within(episode.states, faulty.states),
            within(episode.actions, faulty.actions),
            {name: within(small, faulty.views.get(name, small)) for name, small in episode.views.items()},
            features={name: within(rows, faulty.features.get(name, rows)) for name, rows in episode.features.items()},
        )

    def _degraded(self, layout: Layout, rows: NDArray[Any], span: slice, unit: Floats | None) -> NDArray[Any]:
        """A channel's values with the fault throughout. `unit` is about a degree of each; None for pictures."""
        steps, random = np.arange(len(rows)), np.random.default_rng(0)
        if self.name == "latency":
            return rows.take(steps - layout.steps(LATENCY), axis=0, mode="clip")
        if self.name == "frozen":
            return np.asarray(rows.take(np.minimum(steps, span.start - 1), axis=0, mode="clip"))
        if self.name == "bias":
            return np.asarray(np.minimum(rows, 255 - GLARE) + GLARE if unit is None else rows + BIAS * unit)
        if self.name == "corruption":
            if unit is None:
                return random.integers(0, 256, rows.shape, np.uint8)
            return np.asarray(rows + random.normal(0, BIAS, rows.shape) * unit)
        return rows


def _masked(contract: Contract, channel: str) -> Contract:
    return msgspec.structs.replace(
        contract,
        channels=contract.channels | {channel: Channel(detail="masked.", camera=channel in contract.thumbnails)},
        joints=None if channel == JOINTS else contract.joints,
        thumbnails={name: data for name, data in contract.thumbnails.items() if name != channel},
        estimates={name: data for name, data in contract.estimates.items() if name != channel},
    )
