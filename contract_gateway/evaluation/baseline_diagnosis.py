"""The published baseline as a diagnosis of whole episodes, with evidence added up as ours is."""

from collections.abc import Sequence

import numpy as np

from contract_gateway.evaluation.one_step import METHODS, Method, OneStep, Transitions, vocabulary
from safety_gate.calibration import joint_limits
from safety_gate.diagnosis.evidence import DOUBT, onward
from safety_gate.diagnosis.finding import FIXES, Finding
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

FOLDS = 4
MOST = 4000  # transitions that a fit samples, which bounds its time
NAMED_FROM = 64  # transitions, spread over the faulty stretch, on which every inverse is tried


class Baseline:
    """Fits all three methods, and calibrates each so that about `rate` of good episodes get a finding."""

    def __init__(self, layout: Layout, episodes: Sequence[Episode], rate: float) -> None:
        episodes = [episode for episode in episodes if len(episode.states) > 1]
        if len(episodes) < 2:
            raise Refusal(f"The baseline needs at least 2 good episodes to fit on, and has {len(episodes)}.")
        self._layout, self._vocabulary, self.model = layout, vocabulary(layout), _fit(episodes)
        scores: list[Floats] = []
        for fold in range(min(FOLDS, len(episodes))):
            model = _fit([episode for at, episode in enumerate(episodes) if at % FOLDS != fold])
            scores += [model.scores(Transitions.of([episode])) for episode in episodes[fold::FOLDS]]
        self._clean = np.sort(np.hstack(scores))
        peaks = np.array([self._evidence(each).max(axis=0, initial=1e-9) for each in scores])
        self._limits = [joint_limits(own[:, None], np.zeros(1), rate)[0] for own in peaks.T]

    def diagnose(self, episode: Episode) -> dict[Method, Finding | None]:
        findings: dict[Method, Finding | None] = dict.fromkeys(METHODS)
        transitions = Transitions.of([episode])
        evidence = self._evidence(self.model.scores(transitions))
        if len(alarms := np.flatnonzero(evidence.max(axis=0, initial=0.0) > self._limits)):
            starts = evidence.argmax(axis=0)
            rows = np.unique(np.linspace(starts[alarms].min(), len(evidence) - 1, NAMED_FROM).astype(int))
            undone = self.model.undone(transitions.take(rows), self._vocabulary)
            for at in alarms:
                best = int(undone[:, at, rows >= starts[at]].sum(axis=1).argmin())
                findings[METHODS[at]] = self._finding(METHODS[at], best, int(starts[at]))
        return findings

    def _evidence(self, scores: Floats) -> Floats:
        """(N, 3) from each step on, by how much the scores outrank clean ones. Ranks, since the tails are heavy."""
        ranks = np.array([np.searchsorted(*pair) for pair in zip(self._clean, scores, strict=True)]).T
        surprise = -np.log1p(-ranks / (self._clean.shape[1] + 1)) - 1
        mean: Floats = onward(surprise) / (onward(np.ones(ranks.shape)) + DOUBT * self._layout.rate)
        return mean

    def _finding(self, method: Method, best: int, start: int) -> Finding:
        if not best:
            return Finding(
                "unknown", (), start, f"the {method} score is high, and no inverse lowers it.", FIXES["unknown"]
            )
        mutation = self._vocabulary[best - 1]
        joints = tuple(self._layout.joints[column] for column in mutation.columns)
        detail = f"the {method} score is high, and lowest with this undone on {', '.join(joints)}."
        return Finding(mutation.kind, joints, start, detail, FIXES[mutation.kind])


def _fit(episodes: Sequence[Episode]) -> OneStep:
    transitions = Transitions.of(episodes)
    return OneStep(transitions.take(np.random.default_rng(0).permutation(len(transitions.states))[:MOST]))
