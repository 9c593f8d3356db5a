"""A policy and a scorer that go wrong on request, to show and to test what the gate does then."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.demonstration import DemonstrationPolicy
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays, Scorer
from safety_gate.steps import Episode, Steps

DATASET, SWITCH = "SABOTAGE_DATASET", "SABOTAGE_SWITCH"  # environment variables
ABSURD = 500.0
MARK = 1 / 4096  # a fraction that no real command has


def spoiled(chunk: Floats) -> bool:
    return not (np.abs(chunk) < ABSURD).all() or bool((chunk[:, -1] % 1 == MARK).any())


class Saboteur(Policy):
    """Follows the dataset, but spoils its chunks while the switch file says `nan`, `absurd` or `trip`."""

    def __init__(self) -> None:
        self._honest, self._switch = DemonstrationPolicy(os.environ[DATASET]), Path(os.environ[SWITCH])
        self.declaration = self._honest.declaration

    def act(self, observation: Observation) -> Floats:
        chunk, fault = np.array(self._honest.act(observation)), self._switch.read_text()
        if fault == "nan":
            chunk[3, 1] = math.nan
        elif fault == "absurd":
            chunk[:, 2] = ABSURD
        elif fault == "trip":
            chunk[:, -1] = chunk[:, -1].round() + MARK
        return chunk

    def reset(self) -> None:
        self._honest.reset()


class Tripwire(Scorer):
    """Raises on a command that the saboteur has marked. It is installed and run as any user's scorer is."""

    name = "tripwire"
    parts = ("mark",)

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays:
        return {}

    def score(self, steps: Steps) -> Floats:
        if steps.count == 1 and steps.actions[-1, -1] % 1 == MARK:
            raise RuntimeError("tripped on purpose")
        return np.zeros((steps.count, 1))
