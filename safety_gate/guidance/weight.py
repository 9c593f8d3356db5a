"""How much of a correction to take, learned from the cues of corrections whose right answer is known."""

from collections.abc import Sequence

import numpy as np

from safety_gate.guidance.correction import Correction
from safety_gate.guidance.network import Network, Rows
from safety_gate.layout import Floats

MISSED = 4.0  # what too little costs against too much: a missed correction loses the episode
TELLING = 2.0  # degrees past which a correction's size no longer adds to its price
STEPS = 1200

Lesson = tuple[Correction, Floats]  # and the (K, A) change that would have been right


def weigh(network: Network, cues: Floats) -> float:
    return float(_sigmoid(network(cues))[0])


def fit_weight(lessons: Sequence[Lesson], random: np.random.Generator) -> Network:
    """The label is the weight that brings a chunk nearest to the right one."""
    squares = np.array([[np.square(each.change).mean()] for each, _ in lessons]) + 1e-9
    best = (np.array([[(each.change * right).mean()] for each, right in lessons]) / squares).clip(0, 1)
    stakes = squares / (squares + TELLING**2)

    def slope(outputs: Floats, rows: Rows) -> Floats:
        """Of the cross-entropy, with the price of a miss on its side."""
        weights = _sigmoid(outputs)
        slopes: Floats = stakes[rows] * ((1 - best[rows]) * weights - MISSED * best[rows] * (1 - weights))
        return slopes

    return Network.fit(np.array([each.cues for each, _ in lessons]), (24, 1), slope, STEPS, random)


def _sigmoid(values: Floats) -> Floats:
    shares: Floats = (1 + np.tanh(values / 2)) / 2
    return shares
