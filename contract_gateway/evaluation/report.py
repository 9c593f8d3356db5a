"""A run's report: what the gate saw and decided at every step, and why it held."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from contract_gateway.evaluation.page import drafting, fill
from contract_gateway.evaluation.timeline import Hold, Moment, Timeline
from safety_gate.layout import Layout

PICTURED = 2000  # holds that keep their pictures; past these, only each episode's first does


@dataclass
class Tally:
    holds: int = 0
    seconds: float = 0.0  # held

    def add(self, hold: Hold) -> None:
        self.holds += 1
        self.seconds += hold.seconds


@dataclass
class Summary:
    label: str
    steps: int = 0
    seconds: float = 0.0
    shadow: bool = False
    held: Tally = field(default_factory=Tally)
    first: str = ""  # the first hold's cause


def write_report(
    path: Path | str, title: str, layout: Layout, episodes: Iterable[tuple[str, Iterable[Moment]]]
) -> None:
    """`episodes` are (label, steps), and a step is (contract or None, decision) or those and its named figures.

    Both are read once, in order, and memory does not grow with the steps.
    """
    path = Path(path).expanduser()
    summaries: list[Summary] = []
    total = Tally()
    causes: dict[tuple[str, str, str], Tally] = defaultdict(Tally)
    with drafting(path) as file, tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as pieces:
        for number, (label, moments) in enumerate(episodes):
            summary, timeline = Summary(str(label)), Timeline(layout, PICTURED - total.holds)
            for piece in timeline.pieces(moments):
                text = msgspec.json.encode(piece).decode().replace("<", "\\u003c")  # so that no text ends the element
                pieces.write(f'<script type="application/json" data-episode="{number}">{text}</script>\n')
                for hold in piece.holds:
                    for _, cause in hold.causes[:1]:
                        causes[cause.stage, cause.kind, cause.channel].add(hold)
                        summary.first = summary.first or f"{cause.kind} {cause.channel}"
                    summary.held.add(hold)
                    total.add(hold)
            summary.steps, summary.seconds, summary.shadow = timeline.steps, timeline.seconds, timeline.shadow
            summaries.append(summary)
        pieces.seek(0)
        ranked = sorted(causes.items(), key=lambda item: -item[1].holds)
        fill(file, "report.html", title, layout=layout, episodes=summaries, total=total, causes=ranked, pieces=pieces)
