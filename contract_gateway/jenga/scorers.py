"""Two vetoes from one model of pushes: what it does not know, and what it predicts."""

from collections.abc import Sequence

import numpy as np

from contract_gateway.jenga.push_model import PushModel, learn
from contract_gateway.jenga.state import CHANNEL, SIZE
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays, Scorer
from safety_gate.steps import Episode, Steps


class _PushScorer(Scorer):
    latches = True  # a block that is half out is for a person to judge
    patience = 2  # one misread picture is no veto
    parts = (CHANNEL,)

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self.model = PushModel(layout, arrays)

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays:
        if layout.estimates.get(CHANNEL) != SIZE:
            raise Refusal(f"The {cls.name} scorer needs data recorded with the estimated channel `{CHANNEL}`.")
        return learn(layout, episodes)


class TowerUncertainty(_PushScorer):
    name = "tower_uncertainty"

    def score(self, steps: Steps) -> Floats:
        return self.model.uncertainty(steps.features[CHANNEL], steps.actions[-steps.count :])[:, None]

    def explain(self, column: int) -> str:
        return "no demonstration shows what this push does to a tower like this"


class TowerPrediction(_PushScorer):
    name = "tower_prediction"

    def score(self, steps: Steps) -> Floats:
        drift = self.model.predict(steps.features[CHANNEL], steps.actions[-steps.count :])
        return np.asarray(np.linalg.norm(drift, axis=1, keepdims=True))

    def explain(self, column: int) -> str:
        return "this push is predicted to move the tower faster than good ones do"
