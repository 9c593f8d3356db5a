"""A trained outcome model at run time: observations to a belief, and a belief to a verdict on each action."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from safety_gate.decision import State
from safety_gate.layout import Floats
from safety_gate.outcome import conformal, network
from safety_gate.outcome.packet import Belief, Singles, pack_belief, unpack_belief
from safety_gate.scorers.base import Arrays

CAUTION = 1.0  # how much of the variance over the belief is taken off the chance of success


class OutcomeModel:
    """Its samples of a belief come from stored noise, so the policy, the gate and a replay get the same figures."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.views = tuple(arrays["views"].tobytes().decode().split("\n"))
        self.candidates: Floats = arrays["candidates"]  # (N, A)
        self.ranges: Singles = arrays["ranges"]
        self.risk = float(arrays["risk"])
        self._limit = conformal.quantile(arrays["scores"], float(arrays["working_risk"]))

    @property
    def limit(self) -> float:
        """The conformal quantile. An uncalibrated model has 1, and certifies nothing."""
        return self._limit

    def changed(self, **arrays: ArrayLike) -> "OutcomeModel":
        return OutcomeModel({**self.arrays, **{name: np.asarray(array) for name, array in arrays.items()}})

    def features(self, view: int, observation: Floats | Singles) -> Singles:
        return cast(Singles, network.features(self.arrays, view, observation.astype(np.float32)))

    def believe(self, seen: Mapping[int, Floats | Singles]) -> Belief:
        """From (..., F) observations by view, the first view first."""
        return Belief(*network.encode(self.arrays, [self.features(*each) for each in seen.items()]))

    def received(self, belief: Belief) -> Belief:
        """What is left of it after the link."""
        return unpack_belief(pack_belief(belief, self.ranges), self.ranges)

    def outputs(self, belief: Belief, actions: Floats, noise: Singles | None = None) -> Singles:
        """(K, N, 6) for (N, A) actions and (K, width) standard normal `noise`; see `network.OUTPUTS`."""
        samples = belief.mean + np.exp(belief.log_spread) * (self.arrays["noise"] if noise is None else noise)
        return cast(Singles, network.head(self.arrays, samples, actions.astype(np.float32)))

    def chances(self, belief: Belief, actions: Floats, noise: Singles | None = None) -> Floats:
        """(K, N) chances of success."""
        logits = self.outputs(belief, actions, noise)[..., 0].astype(np.float64)
        return np.asarray((1 + np.tanh(logits / 2)) / 2)

    def confidence(self, belief: Belief, actions: Floats) -> Floats:
        """(N,) from 0 to 1. Actions are ranked and certified by this one figure, so the best is certified if any is."""
        chances = self.chances(belief, actions)
        return np.asarray(chances.mean(axis=0) - CAUTION * chances.var(axis=0))

    def choose(self, belief: Belief) -> tuple[Floats, float]:
        """The best candidate, and its confidence."""
        confidence = self.confidence(belief, self.candidates)
        return self.candidates[confidence.argmax()], float(confidence.max())

    def state(self, confidence: float) -> State:
        return conformal.state(confidence, self._limit)
