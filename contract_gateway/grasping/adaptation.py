"""What one attempt says about the others in the same scene."""

import numpy as np

from safety_gate.layout import Floats
from safety_gate.outcome import network
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import Belief

SAMPLES = 512
FURTHEST = 1.0  # that one probe may move the mean
NARROWEST = 0.3  # of the spread before: a few heavy samples must not pass for certainty


def adapt(model: OutcomeModel, belief: Belief, action: Floats, outcome: Floats) -> Belief:
    """The belief after the (A,) `action` gave the (3,) `outcome`. The networks stay as they are.

    The belief times the likelihood is what minimises E[-log p(outcome)] + KL(new || old). Its moments come from
    weighted samples, so the robot needs no gradients.
    """
    noise = np.random.default_rng(0).standard_normal((SAMPLES, len(belief.mean)), np.float32)
    outputs = model.outputs(belief, action[None], noise)[:, 0]
    evidence = network.log_likelihood(np, model.arrays, outputs, outcome).sum(axis=1)
    weights = np.exp(evidence - evidence.max())
    centre = np.average(noise, axis=0, weights=weights)
    spread = np.sqrt(np.average((noise - centre) ** 2, axis=0, weights=weights)).clip(NARROWEST)
    move = centre * np.exp(belief.log_spread)
    move /= max(1.0, float(np.linalg.norm(move)) / FURTHEST)
    return Belief((belief.mean + move).astype(np.float32), (belief.log_spread + np.log(spread)).astype(np.float32))
