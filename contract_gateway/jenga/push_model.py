"""A Gaussian process from the tower that the camera sees and the proposed push, to how fast the tower will move."""

from collections.abc import Sequence

import numpy as np

from contract_gateway.jenga.geometry import LAYERS, SLOTS, rod_end
from contract_gateway.jenga.state import CHANNEL, EMPTY, UNKNOWN, TowerState
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.steps import Episode

HORIZON = 0.5  # s: longer than the arm takes to stop
LANDMARKS = 400
NOISE = 0.1  # the variance of an outcome that the inputs do not explain, as a share of the prior's

# The kernel's length scales: the change in each input that makes a situation a new one. Millimetres and degrees.
SCALES = {
    "lean": 25.0,
    "slip": 10.0,
    "swivel": 20.0,
    "drift": 50.0,
    "place": 100.0,
    "twist": 50.0,
    "aim": 25.0,
    "depth": 60.0,
    "target": 2.0,
    "neighbours": 1.0,
    "gaps": 8.0,
    "unknown": 20.0,
}


class PushModel:
    """`towers` is (N, SIZE) values of the tower channel, and `actions` (N, J) joint targets."""

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self._layout, self._arrays = layout, arrays

    def uncertainty(self, towers: Floats, actions: Floats) -> Floats:
        """(N,) the posterior variance, stretched so that it does not level off far from the data."""
        near = _kernel(_inputs(self._layout, towers, actions), self._arrays["landmarks"])
        known = ((near @ self._arrays["certainty"]) * near).sum(axis=1)
        return np.sqrt(-np.log(known.clip(1e-12, 1)))

    def predict(self, towers: Floats, actions: Floats) -> Floats:
        """(N, 2) the top's drift after HORIZON: the present one, plus the posterior mean of its change."""
        near = _kernel(_inputs(self._layout, towers, actions), self._arrays["landmarks"])
        return np.asarray(TowerState.unpack(towers).drift + near @ self._arrays["weights"])


def learn(layout: Layout, episodes: Sequence[Episode]) -> Arrays:
    """A sparse process, exact on its landmarks. Steps at which the tower could not be read are left out."""
    ahead, inputs, changes = layout.steps(HORIZON), [], []
    for episode in episodes:
        read = np.isfinite(episode.features[CHANNEL]).all(axis=1)
        towers = episode.features[CHANNEL][read]
        drift = TowerState.unpack(towers).drift
        inputs.append(_inputs(layout, towers, episode.actions[read]))
        changes.append(drift[np.minimum(np.arange(len(drift)) + ahead, len(drift) - 1)] - drift)
    seen = np.concatenate(inputs)
    if not len(seen):
        raise Refusal(
            "The tower could not be read at any step of this data. `contract-gateway jenga validate` checks it."
        )
    landmarks = _spread_out(seen)
    whiten = np.linalg.inv(np.linalg.cholesky(_kernel(landmarks, landmarks) + 1e-6 * np.eye(len(landmarks)))).T
    basis = _kernel(seen, landmarks) @ whiten
    identity = np.eye(len(landmarks))
    covariance = np.linalg.inv(identity + basis.T @ basis / NOISE)
    return {
        "landmarks": landmarks,
        "certainty": whiten @ (identity - covariance) @ whiten.T,
        "weights": whiten @ covariance @ basis.T @ np.concatenate(changes) / NOISE,
    }


def _inputs(layout: Layout, towers: Floats, actions: Floats) -> Floats:
    """Only what was seen and proposed. Nothing here says which towers stand."""
    tower = TowerState.unpack(towers)
    rod = 1e3 * rod_end(np.radians(actions / layout.degree)) - tower.face
    depth, heading = rod[:, :1], np.radians(tower.twist)
    aim = rod[:, 1:] - depth * np.hstack([np.tan(heading), 0 * heading])
    gaps = (tower.slots == EMPTY).reshape(-1, LAYERS, SLOTS)
    level = np.sign(np.arange(LAYERS) - tower.layer)[..., None]
    inputs = {
        "lean": tower.lean,
        "slip": tower.slip,
        "swivel": tower.swivel,
        "drift": tower.drift,
        "place": tower.offset,
        "twist": tower.twist,
        "aim": aim * (1 + depth / 10).clip(0, 1),  # it counts from when the rod is about to touch
        "depth": depth,
        "target": np.hstack([tower.layer / 2, tower.slot]),
        "neighbours": (gaps & (level == 0)).any(axis=1) & (np.arange(SLOTS) != tower.slot),
        "gaps": np.stack([(gaps & (level == side)).sum(axis=(1, 2)) for side in (-1, 1)], axis=1),
        "unknown": (tower.slots == UNKNOWN).sum(axis=1, keepdims=True),
    }
    return np.hstack([values / SCALES[name] for name, values in inputs.items()])


def _kernel(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.exp(first @ second.T - (first**2).sum(axis=1)[:, None] / 2 - (second**2).sum(axis=1) / 2))


def _spread_out(points: Floats) -> Floats:
    """Each next landmark is the point furthest from those so far, so rare situations get their own."""
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < min(LANDMARKS, len(points)):
        distances = np.minimum(distances, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distances.argmax()))
    return points[chosen]
