"""A small model of the demonstrations: the poses that they cover, and how the arm follows a command."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.steps import Episode, Steps

LANDMARKS = 1024  # at most; this bounds the gate file and the time of a step
FINEST_CELL = 3.0  # degrees between landmarks, when that many are enough
BLOCK = 128  # poses compared with the landmarks at once, so that the distances stay in the cache
RESPONSE = 0.2  # seconds of commands that the next state is predicted from
LONGEST_LAG = 0.4  # seconds; real arms trail their commands by 0.1 to 0.25
GRIPPER_WEIGHT = 0.3  # how far a gripper is open depends on the object more than on the pose


class WorldModel:
    """`departure` is its epistemic uncertainty, and `predict` its point prediction."""

    def __init__(self, arrays: Arrays) -> None:
        self._landmarks = arrays["landmarks"]  # (M, J) weighted poses
        self._weights = arrays["weights"]  # (J,) from the data's units to weighted degrees
        self._response = arrays["response"]  # (J, taps + 2), see _causes
        self._transposed = np.ascontiguousarray(self._landmarks.T)
        self._half_norms = (self._landmarks**2).sum(axis=1) / 2
        self.history = self._response.shape[1] - 2  # how many earlier steps `predict` reads

    @staticmethod
    def fit(layout: Layout, episodes: Sequence[Episode]) -> dict[str, NDArray[Any]]:
        poses = np.concatenate([rows for episode in episodes for rows in (episode.states, episode.actions)])
        weights = np.where(layout.grippers, GRIPPER_WEIGHT, 1.0) / layout.degree
        return {
            "landmarks": _thin(poses * weights),
            "weights": weights,
            "response": _fit_response(layout, episodes),
        }

    def departure(self, poses: Floats) -> Floats:
        """(N, J) degrees between each of (N, J) poses and the nearest demonstrated one."""
        if len(poses) > BLOCK:
            return np.concatenate([self.departure(poses[at : at + BLOCK]) for at in range(0, len(poses), BLOCK)])
        weighted = poses * self._weights
        closeness = weighted @ self._transposed
        closeness -= self._half_norms
        away: Floats = np.abs(weighted - self._landmarks.take(closeness.argmax(axis=1), axis=0))
        return away

    def predict(self, steps: Steps) -> Floats:
        """(count, J) the state that follows each scored step, if its action is sent."""
        change = np.einsum("kcj,jk->cj", _causes(steps, self.history), self._response)
        following: Floats = steps.states[-steps.count :] + change
        return following


def recent(rows: Floats, count: int, depth: int) -> Floats:
    """(depth + 1, count, J): entry k is the row k steps before each of the last `count`, or else the first row."""
    if count == 1 and len(rows) > depth:
        return rows[::-1][: depth + 1, None]  # the live case, without a copy
    return rows.take(np.arange(len(rows) - count, len(rows)) - np.arange(depth + 1)[:, None], axis=0, mode="clip")


def hand_guided(episodes: Sequence[Episode]) -> bool:
    """Whether the actions are copies of the state or the next state, and so say nothing of how the arm follows."""
    motion = sum(np.abs(np.diff(episode.states, axis=0)).sum() for episode in episodes)
    error = sum(min(_trailing_error(episode, 0), _trailing_error(episode, 1)) for episode in episodes)
    return bool(error <= 0.05 * motion)  # a servo's error is of the order of its motion; a copy's is rounding


def lag(layout: Layout, episodes: Sequence[Episode]) -> int:
    """By how many steps the state trails the action."""
    shifts = range(layout.steps(LONGEST_LAG) + 1)
    return min(shifts, key=lambda shift: sum(_trailing_error(episode, shift) for episode in episodes))


def _trailing_error(episode: Episode, shift: int) -> float:
    later = episode.states[shift:]
    return float(np.abs(later - episode.actions[: len(later)]).sum())


def _thin(poses: Floats) -> Floats:
    """One pose from each occupied cell of the finest grid that leaves few enough. Rare poses stay."""
    mixer = np.random.default_rng(0).integers(2**62, size=poses.shape[1])
    cell = FINEST_CELL
    while True:
        _, first = np.unique(np.floor(poses / cell).astype(np.int64) @ mixer, return_index=True)
        if len(first) <= LANDMARKS:
            return poses[first]
        if len(first) > 8 * LANDMARKS:
            poses = poses[first]  # later passes need not sort every pose again
        cell *= 1.25


def _causes(steps: Steps, taps: int) -> Floats:
    """(taps + 2, count, J): how far the action and the last commands are from the state, then the last motion."""
    state, before = recent(steps.states, steps.count, 1)
    told = np.concatenate([steps.sent[:-1], steps.actions[-1:]])
    pulls = recent(told, steps.count, taps) - state
    pulls[0] = steps.actions[-steps.count :] - state
    return np.concatenate([pulls, (state - before)[None]])


def _fit_response(layout: Layout, episodes: Sequence[Episode]) -> Floats:
    """Ridge regression, joint by joint, of the next change of state on its causes."""
    taps = layout.steps(RESPONSE)
    gram = np.tile(np.eye(taps + 2), (len(layout.joints), 1, 1))  # a prior worth one step of one degree
    moment = np.zeros((len(layout.joints), taps + 2, 1))
    for episode in episodes:
        causes = (_causes(episode.as_steps(), taps)[:, :-1] / layout.degree).transpose(2, 0, 1).copy()
        gram += causes @ causes.transpose(0, 2, 1)
        moment += causes @ (np.diff(episode.states, axis=0) / layout.degree).T[..., None]
    return np.asarray(np.linalg.solve(gram, moment)[..., 0], dtype=np.float64)
