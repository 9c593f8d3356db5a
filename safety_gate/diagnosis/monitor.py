"""The diagnosis of a run in progress. It only informs: a deployment that is a little late must not be held for it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from safety_gate.decision import Decision
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.diagnosis.finding import Finding
from safety_gate.model import GateModel
from safety_gate.steps import Episode

WINDOW = 10.0  # seconds looked back on, about an episode
EVERY = 4.0  # seconds between looks; every other tick only appends


class Monitor:
    """`finding` is what the last look found. It stands through a hold, when there is nothing new to see."""

    def __init__(self, model: GateModel) -> None:
        self.finding: Finding | None = None
        self._diagnoser = Diagnoser(model.layout, model.diagnosis) if model.diagnosis else None
        self._rows: deque[tuple[Sequence[float], Sequence[float]]] = deque(maxlen=model.layout.steps(WINDOW))
        self._every = model.layout.steps(EVERY)
        self._ticks = 0

    def watch(self, state: Sequence[float] | None, decision: Decision) -> None:
        """Call once a tick, after its command has been sent. The gate's own holds and moves are left out."""
        if state is None or decision.command is None or decision.outcome == "hold" or decision.errand:
            self._rows.clear()
            self._ticks = 0
            return
        self._rows.append((state, decision.command))
        self._ticks += 1
        if self._diagnoser and self._ticks % self._every == 0:
            states, commands = np.array(self._rows).transpose(1, 0, 2)
            self.finding = self._diagnoser.diagnose(Episode(states, commands))
