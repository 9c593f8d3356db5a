"""An episode's steps as the report's page reads them: every step is kept, in compressed pieces of a fixed size."""

import base64
import math
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from contract_gateway.contract.messages import Contract
from contract_gateway.evaluation.page import data_url
from safety_gate.decision import Cause, Decision
from safety_gate.layout import Layout

Figures = Mapping[str, float]
Moment = tuple[Contract | None, Decision] | tuple[Contract | None, Decision, Figures]

PIECE = 2048  # steps
MAX_FIGURES = 24  # names an episode
MAX_CAUSES = 8  # listed for one hold
BEFORE = 1.0  # seconds before a hold at which its first pictures are taken
OUTCOMES = {"execute": 0, "limit": 1, "hold": 2}
_LARGEST = 1e30  # fits a float32, so that a huge value is not shown as an infinite one


@dataclass
class Hold:
    """Steps `start` up to, not including, `end`. Times are seconds into the episode."""

    start: int
    end: int
    time: float
    seconds: float = 0.0
    latched: bool = False
    causes: list[tuple[float, Cause]] = field(default_factory=list)  # the first is the one that stopped the arm
    pictures: list[tuple[str, str, str]] = field(default_factory=list)  # camera, when, data URL

    def extend(self, until: float, now: float, decision: Decision) -> None:
        self.end, self.seconds, self.latched = self.end + 1, until - self.time, self.latched or decision.latched
        cause = decision.cause
        if cause and not any((cause.kind, cause.channel) == (old.kind, old.channel) for _, old in self.causes):
            self.causes[MAX_CAUSES - 1 :] = [(now, cause)]


@dataclass
class Piece:
    """`values` is float32, (columns, steps), split into planes of one byte, deflated and in base64. NaN is no value."""

    steps: int
    columns: list[tuple[str, str]]  # what is measured, and of which joint, channel, scorer or figure
    values: str
    holds: list[Hold]  # that ended in this piece


class Timeline:
    """`pictured` is how many holds may keep their pictures. The first always does."""

    def __init__(self, layout: Layout, pictured: int) -> None:
        self.steps, self.seconds, self.shadow = 0, 0.0, False
        self._layout, self._pictured = layout, max(1, pictured)
        self._columns: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d", [math.nan]) * PIECE)
        self._recent: deque[Contract] = deque(maxlen=layout.steps(BEFORE) + 1)
        self._figures: set[str] = set()
        self._hold: Hold | None = None
        self._ended: list[Hold] = []

    def pieces(self, moments: Iterable[Moment]) -> Iterator[Piece]:
        now, before, period = 0.0, math.inf, 1 / self._layout.rate
        for contract, decision, *figures in moments:
            if self.steps:
                passed = decision.time - before
                now += passed if 0 <= passed < math.inf else period  # a new boot starts the clock again
                if self.steps % PIECE == 0:
                    yield self._piece(PIECE)
            if contract:
                self._recent.append(contract)
            self._note(now, contract, decision, figures[0] if figures else {})
            self._follow_hold(now, now + period, decision)
            self.steps, self.seconds, before = self.steps + 1, now + period, decision.time
            self.shadow |= decision.shadow
        if self.steps:
            self._end_hold()
            yield self._piece((self.steps - 1) % PIECE + 1)

    def _note(self, now: float, contract: Contract | None, decision: Decision, figures: Figures) -> None:
        columns, row = self._columns, self.steps % PIECE
        columns["time", ""][row] = now
        columns["outcome", ""][row] = OUTCOMES[decision.outcome]
        measured = contract.joints if contract else None
        for kind, values in (("proposed", decision.proposed), ("applied", decision.command), ("measured", measured)):
            for joint, value in zip(self._layout.joints, values or (), strict=False):
                columns[kind, joint][row] = value
        if decision.threshold is not None:
            columns["threshold", ""][row] = decision.threshold
        for score in decision.scores:
            columns["score", score.scorer][row] = score.value
        if self._recent:
            last = self._recent[-1]  # with no new contract, the last one grows older
            elapsed, limits = max(0.0, decision.time - last.time), last.session.max_age if last.session else {}
            for name, channel in last.channels.items():
                columns["age", name][row] = math.nan if channel.age is None else (channel.age + elapsed) * 1e3
                columns["validity", name][row] = 2 if not channel.available else 0 if channel.valid else 1
                columns["limit", name][row] = limits.get(name, math.nan) * 1e3
        for name, value in figures.items():
            if name in self._figures or len(self._figures) < MAX_FIGURES:
                self._figures.add(name)
                columns["figure", name][row] = value

    def _follow_hold(self, now: float, until: float, decision: Decision) -> None:
        if decision.outcome != "hold":
            self._end_hold()
            return
        if self._hold is None:
            self._hold = Hold(self.steps, self.steps, now, pictures=self._pictures(decision.time))
        self._hold.extend(until, now, decision)

    def _end_hold(self) -> None:
        if self._hold:
            self._ended.append(self._hold)
        self._hold = None

    def _pictures(self, time: float) -> list[tuple[str, str, str]]:
        self._pictured -= 1
        if self._pictured < 0 or not self._recent:
            return []
        first, last = self._recent[0], self._recent[-1]
        shots = [(f"{time - first.time:.1f} s before", first)] * (first is not last) + [("at the hold", last)]
        views = [(when, contract.as_event().views) for when, contract in shots]
        return [
            (camera, when, data_url(seen[camera], 95))
            for camera in last.channels
            for when, seen in views
            if camera in seen
        ]

    def _piece(self, steps: int) -> Piece:
        values = np.array([np.frombuffer(column)[:steps] for column in self._columns.values()])
        values = np.where(np.isinf(values), values, values.clip(-_LARGEST, _LARGEST))
        planes = values.astype("<f4").view(np.uint8).reshape(-1, 4).T  # like bytes together deflate far better
        piece = Piece(
            steps, list(self._columns), base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode(), self._ended
        )
        self._columns.clear()
        self._ended = []
        return piece
