"""One view, and a second only when the first certifies nothing: the one expected to remove the most doubt."""

from collections.abc import Callable

import numpy as np

from safety_gate.layout import Floats
from safety_gate.outcome import conformal
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import Belief, Singles

DOUBTED = 32  # candidates over which doubt is averaged
RIDGE = 0.3  # per scene, in units of a feature's variance


def look(model: OutcomeModel, observe: Callable[[int], Floats | Singles]) -> tuple[Belief, int]:
    """The belief as its receiver will have it, and the last view used. `observe` is called only for those needed."""
    first = observe(0)
    belief = model.received(model.believe({0: first}))
    if len(model.views) == 1 or "first_limit" not in model.arrays:
        return belief, 0
    if conformal.state(model.choose(belief)[1], float(model.arrays["first_limit"])) == "safe":
        return belief, 0
    view = best_view(model, first)
    return model.received(model.believe({0: first, view: observe(view)})), view


def best_view(model: OutcomeModel, first: Floats | Singles) -> int:
    return 1 + int((model.features(0, first) @ model.arrays["view_gain"] + model.arrays["view_gain_bias"]).argmax())


def doubts(model: OutcomeModel, observations: Singles, random: np.random.Generator) -> Floats:
    """(S, views): the variance of success over the belief, after the first view alone and then with each other one.

    Each call draws its own samples, so one call can select a view and another score it.
    """
    first, actions = {0: observations[:, 0]}, model.candidates[:DOUBTED]
    beliefs = [model.believe(first | {view: observations[:, view]}) for view in range(len(model.views))]
    found = np.empty(observations.shape[:2])
    for scene, row in enumerate(found):
        noise = random.standard_normal(model.arrays["noise"].shape, np.float32)
        row[:] = [model.chances(belief[scene], actions, noise).var(axis=0).mean() for belief in beliefs]
    return found


def with_view_choice(model: OutcomeModel, observations: Singles, random: np.random.Generator) -> OutcomeModel:
    """Learns each view's gain from looking ahead in these scenes, as a ridge regression on the first view."""
    left = doubts(model, observations, random)
    gains, features = left[:, :1] - left[:, 1:], model.features(0, observations[:, 0]).astype(np.float64)
    centred = features - features.mean(axis=0)
    ridge = (RIDGE * len(centred) * centred.var() + 1e-9) * np.eye(centred.shape[1])
    weights = np.linalg.solve(centred.T @ centred + ridge, centred.T @ gains)
    return model.changed(view_gain=weights, view_gain_bias=gains.mean(axis=0) - features.mean(axis=0) @ weights)
