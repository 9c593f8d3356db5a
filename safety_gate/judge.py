"""Asks each scorer about the step that is due, and turns the answers into certificates."""

import math
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from safety_gate.certifier import Certifier
from safety_gate.decision import Cause, Score, Stage
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Pixels
from safety_gate.model import GateModel
from safety_gate.scorers.base import Scorer
from safety_gate.steps import Steps

Ask = Callable[[Scorer, Steps], Floats]


class ScorerFailure(Exception):
    """Raised by whoever runs a scorer, to say that it missed its deadline or is not ready."""


def ask_directly(scorer: Scorer, steps: Steps) -> Floats:
    return scorer.score(steps)


class Judge:
    """Keeps the recent steps, since scorers keep nothing."""

    def __init__(self, model: GateModel) -> None:
        self.threshold = model.calibration.threshold
        self._model = model
        self._scales = model.scales
        depth = max(scorer.history for scorer in model.scorers) + 1
        self._rows = np.zeros((3, depth, len(model.layout.joints)))  # states, actions, sent; the last row is now
        self._known = 0
        self._recent: list[deque[float]] = [deque(maxlen=scorer.patience) for scorer in model.scorers]

    def forget(self) -> None:
        self._known = 0
        for recent in self._recent:
            recent.clear()

    def remember(self, state: Floats, action: Floats, sent: Floats) -> None:
        self._rows[:, -1] = state, action, sent
        self._rows = np.concatenate([self._rows[:, 1:], self._rows[:, -1:]], axis=1)
        self._known += 1

    def reads_history(self, name: str) -> bool:
        return any(scorer.name == name and scorer.history for scorer in self._model.scorers)

    def assess(
        self,
        ask: Ask,
        state: Floats,
        action: Floats,
        views: Mapping[str, Pixels],
        estimates: Mapping[str, Estimate],
        ahead: Floats | None,
        seams: Mapping[int, tuple[Floats, Floats]],
    ) -> list[tuple[Score, Cause | None]]:
        self._rows[:, -1] = state, action, action
        views = {name: view[None] for name, view in views.items()}
        features = {name: np.array([estimate.values]) for name, estimate in estimates.items()}
        verdicts = []
        for scorer, recent in zip(self._model.scorers, self._recent, strict=True):
            states, actions, sent = self._rows[:, -1 - min(self._known, scorer.history) :]
            steps = Steps(states, actions, sent, 1, views, ahead, seams, features)
            try:
                verdict = self._weigh(scorer, ask(scorer, steps), recent)
            except Exception as error:  # whatever goes wrong in a scorer, the answer is a hold
                verdict = self._failed(scorer, str(error) if isinstance(error, ScorerFailure) else f"raised {error!r}")
            verdicts.append(verdict)
        return verdicts

    def certify(self, certifier: Certifier, origin: Floats, rows: Floats, seen: Mapping[str, Estimate]) -> Cause | None:
        try:
            fault = certifier.certify(origin, rows, seen)
            if fault is None or fault.state != "safe":
                return fault
            failure = "gave a cause, yet called it safe"
        except Exception as error:
            failure = f"raised {error!r}"
        detail = f"detector failure: the {certifier.name} certifier {failure}."
        return Cause("detector_failure", "scorer", "unknown", detail, certifier.name)

    def _weigh(self, scorer: Scorer, answer: Floats, recent: deque[float]) -> tuple[Score, Cause | None]:
        if np.shape(answer) != (1, len(scorer.parts)):
            return self._failed(scorer, f"returned shape {np.shape(answer)}, not (1, {len(scorer.parts)})")
        columns: list[float] = np.asarray(answer, np.float64)[0].tolist()
        if not all(0 <= value < math.inf for value in columns):
            return self._failed(scorer, f"returned {columns}, not finite scores of zero or more")
        recent.append(max(columns))
        column = columns.index(recent[-1])
        value, part = min(recent) / self._scales[scorer.name], scorer.parts[column]
        score = Score(scorer.name, value, part)
        if value < self.threshold or self._model.shadow:
            return score, None
        stage: Stage = "arm" if scorer.latches else "sensor" if part in self._model.layout.channels else "policy"
        detail = f"{scorer.explain(column)}: {scorer.name} {value:.3g} (limit {self.threshold:.3g})."
        return score, Cause(scorer.name, stage, "unsafe", detail, part, value, self.threshold, scorer.latches)

    def _failed(self, scorer: Scorer, failure: str) -> tuple[Score, Cause]:
        detail = f"detector failure: the {scorer.name} scorer {failure}."
        cause = Cause("detector_failure", "scorer", "unknown", detail, scorer.name, math.inf, self.threshold)
        return Score(scorer.name, math.inf, failure=failure), cause
