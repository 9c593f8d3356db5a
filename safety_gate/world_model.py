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
CAREFUL = 60.0  # degrees a second; where the demonstrations are faster, their corridor widens in proportion
WIDEST = 2.0  # times, so that a gross departure is one anywhere
NEIGHBOURHOOD = 15.0  # degrees over which their pace is averaged
PACE_SPAN = 0.2  # seconds over which it is measured


class WorldModel:
    """`departure` is its epistemic uncertainty, and `predict` its point prediction."""

    def __init__(self, arrays: Arrays) -> None:
        self._landmarks = arrays["landmarks"]  # (M, J) weighted poses
        self._slack = arrays["slack"][:, None]  # (M, 1), see _slack
        self._weights = arrays["weights"]  # (J,) from the data's units to weighted degrees
        self._response = arrays["response"]  # (J, taps + 2), see _causes
        self._transposed = np.ascontiguousarray(self._landmarks.T)
        self._half_norms = (self._landmarks**2).sum(axis=1) / 2
        self.history = self._response.shape[1] - 2  # how many earlier steps `predict` reads

    @staticmethod
    def fit(layout: Layout, episodes: Sequence[Episode]) -> dict[str, NDArray[Any]]:
        paths = [rows for episode in episodes for rows in (episode.states, episode.actions)]
        weights = np.where(layout.grippers, GRIPPER_WEIGHT, 1.0) / layout.degree
        paces = np.concatenate([_pace(layout, rows) for rows in paths])
        landmarks, paces = _thin(np.concatenate(paths) * weights, paces)
        return {
            "landmarks": landmarks,
            "slack": _slack(landmarks, paces),
            "weights": weights,
            "response": _fit_response(layout, episodes),
        }

    def departure(self, poses: Floats) -> Floats:
        """(N, J) degrees between each of (N, J) poses and the nearest demonstrated one, over that one's slack."""
        if len(poses) > BLOCK:
            return np.concatenate([self.departure(poses[at : at + BLOCK]) for at in range(0, len(poses), BLOCK)])
        weighted = poses * self._weights
        closeness = weighted @ self._transposed
        closeness -= self._half_norms
        nearest = closeness.argmax(axis=1)
        away: Floats = np.abs(weighted - self._landmarks.take(nearest, axis=0)) / self._slack.take(nearest, axis=0)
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


def _pace(layout: Layout, rows: Floats) -> Floats:
    """(T,) degrees a second of the fastest arm joint around each of (T, J) rows."""
    reach, at = layout.steps(PACE_SPAN / 2), np.arange(len(rows))
    travel = np.abs(rows.take(at + reach, axis=0, mode="clip") - rows.take(at - reach, axis=0, mode="clip"))
    pace: Floats = (travel * ~layout.grippers / layout.degree).max(axis=1) * layout.rate / (2 * reach)
    return pace


def _thin(poses: Floats, paces: Floats) -> tuple[Floats, Floats]:
    """The mean pose and pace in each occupied cell of the finest grid that leaves few enough. Rare poses stay."""
    mixer = np.random.default_rng(0).integers(2**62, size=poses.shape[1])
    sums = np.vstack([poses.T, paces, np.ones(len(poses))])
    cell = FINEST_CELL
    while True:
        cells, homes = np.unique(mixer @ np.floor(sums[:-2] / (cell * sums[-1])).astype(np.int64), return_inverse=True)
        if not LANDMARKS < len(cells) <= 8 * LANDMARKS:  # merging early spares later passes from sorting every pose
            sums = np.array([np.bincount(homes, row) for row in sums])
        if len(cells) <= LANDMARKS:
            return (sums[:-2] / sums[-1]).T.copy(), sums[-2] / sums[-1]
        cell *= 1.25


def _slack(landmarks: Floats, paces: Floats) -> Floats:
    """(M,) how much wider the corridor is at each landmark. People are exact where they are slow, and loose in transit.

    It goes by the demonstrations' pace, not the run's, so that a run neither gains by speed nor loses by a pause.
    """
    scaled = ((landmarks - landmarks.mean(axis=0)) / NEIGHBOURHOOD).astype(np.float32)
    half_norms = (scaled**2).sum(axis=1) / 2
    nearness = scaled @ scaled.T
    nearness -= half_norms
    nearness -= half_norms[:, None]
    np.exp(nearness.clip(-30, 0, out=nearness), out=nearness)
    usual = nearness @ paces.astype(np.float32) / nearness.sum(axis=1)
    return np.asarray(usual / CAREFUL, np.float64).clip(1.0, WIDEST)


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
