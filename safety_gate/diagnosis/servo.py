"""How the arm follows its commands: a lag, a sag that depends on the pose, and friction. All in degrees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout, Mask
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.effect import squeezes
from safety_gate.steps import Episode
from safety_gate.world_model import LONGEST_LAG, hand_guided, recent

SETTLE = 0.5  # seconds; an episode starts with the arm still on its way to the command
TREND = 0.07  # seconds to either side over which the arm's speed is taken
CREEP = 1.5  # degrees a second, under which a joint stands still
RESTING = 0.2  # the worth of a step at rest: friction holds the same error for all of them
LEAST_NOISE = (0.25, 0.005)  # degrees, and seconds of motion
GUIDED_NOISE = (2.0, 0.1)  # the same where the demonstrations show neither sag nor lag
OVERSHOOT = 2.0  # degrees by which commands pass the furthest state where that is an end stop
HARDER = 5.0  # degrees by which a run may press into a stop or an object further than any good one
REACH = 30.0  # degrees of pose that count as one unit of a cause of sag
STIFFNESS = 30.0  # steps' worth of belief that the pose does not matter


@dataclass(frozen=True)
class Run:
    """What can be said of an episode without a fit. Arrays are (T, J)."""

    states: Floats
    commands: Floats
    velocity: Floats  # of the state, in degrees a second
    heading: Floats  # 1 or -1, the way that each joint last moved; 0 before it has
    worth: Floats  # of each step as evidence, 0 to 1

    @classmethod
    def of(cls, layout: Layout, episode: Episode) -> "Run":
        states, reach = episode.states / layout.degree, layout.steps(TREND)
        velocity = (shifted(states, -reach) - shifted(states, reach)) * layout.rate / (2 * reach)
        moving = np.abs(velocity) > CREEP
        last = np.maximum.accumulate(moving * np.arange(len(states))[:, None])
        worth = np.where(moving, 1.0, RESTING)
        worth[: layout.steps(SETTLE)] = worth[-reach:] = 0.0
        heading = np.take_along_axis(np.sign(velocity) * moving, last, axis=0)
        return cls(states, episode.actions / layout.degree, velocity, heading, worth)

    def loads(self) -> Floats:
        """(J, T, J + 3): what keeps each joint off its command. The pose is every joint's but its own."""
        own = np.array([np.ones(self.states.shape), self.heading, self.heading * (np.abs(self.velocity) > CREEP)])
        others = 1 - np.eye(self.states.shape[1])
        return np.concatenate([own.T, self.states / REACH * others[:, None]], axis=2)


@dataclass(frozen=True)
class Trace:
    """A run as a servo sees it. Arrays are (T, J)."""

    run: Run
    aimed: Floats  # where the commands lead, once they have been lagged
    reached: Floats  # where the arm is, with sag and friction taken out
    noise: Floats  # by how much the two differ in a good run
    blocked: Mask  # (2, T, J): whether a stop or an object may keep a joint from going lower, and higher
    commanded: Floats  # (2, J): the lowest and highest command that this can excuse

    def error(self, aimed: Floats) -> Floats:
        """(..., T, J) how far the arm is above where these commands lead, unless something may be in its way."""
        error = self.reached - aimed
        return np.where(np.where(error > 0, *self.blocked), aimed.clip(*self.commanded) - aimed, error)


class Servo:
    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self.arrays = arrays
        self.guided = bool(arrays["guided"].item())
        self._taps = layout.steps(LONGEST_LAG)

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode], runs: Sequence[Run]) -> tuple["Servo", list["Servo"]]:
        """The servo of all these episodes, and for each of them the servo of the others."""
        taps, guided = layout.steps(LONGEST_LAG), hand_guided(episodes)
        states, commands = np.vstack([run.states for run in runs]), np.vstack([run.commands for run in runs])
        facts: dict[str, NDArray[Any]] = {
            "guided": np.array([guided], np.uint8),
            "stops": _stops(states, commands),
            "commanded": np.array([commands.min(axis=0) - HARDER, commands.max(axis=0) + HARDER]),
            "squeezes": squeezes(layout, episodes).astype(np.uint8),
        }
        size = taps + len(layout.joints) + 3
        prior = np.diag(np.where(np.arange(size) < taps + 3, 1.0, STIFFNESS))
        weights = [run.worth * ~_blocked(facts, run).any(axis=0) for run in runs]
        trusted = weights
        # Fitted twice: the second time, collisions and saturated moves count for little.
        for _ in range(2):
            grams = np.array([_gram(run, own, taps) for run, own in zip(runs, trusted, strict=True)])
            total = grams.sum(axis=0)
            arrays = facts | {"response": _solve(total, prior), "noise": np.ones((2, len(layout.joints)))}
            errors = [(trace.reached - trace.aimed) for trace in map(cls(layout, arrays).trace, runs)]
            noise = _noise(runs, errors, weights, GUIDED_NOISE if guided else LEAST_NOISE)
            spreads = [_spread(noise, run) for run in runs]
            trusted = [w * noise[0] ** 2 / (s**2 + e**2 / 4) for w, s, e in zip(weights, spreads, errors, strict=True)]
        arrays["noise"] = noise
        others = _solve(total - grams, prior)
        return cls(layout, arrays), [cls(layout, arrays | {"response": response}) for response in others]

    def lagged(self, commands: Floats) -> Floats:
        """(T, J) where each joint's lag takes these commands."""
        lagged: Floats = commands + np.einsum(
            "ktj,jk->tj", _pulls(commands, self._taps), self.arrays["response"][:, : self._taps]
        )
        return lagged

    def trace(self, run: Run) -> Trace:
        sag = (run.loads() @ self.arrays["response"][:, self._taps :, None])[..., 0].T
        noise = _spread(self.arrays["noise"], run)
        blocked = _blocked(self.arrays, run)
        return Trace(run, self.lagged(run.commands), run.states - sag, noise, blocked, self.arrays["commanded"])


def shifted(rows: Floats, steps: int) -> Floats:
    """The rows, this many steps later. The first or last is repeated."""
    return rows.take(np.arange(len(rows)) - steps, axis=0, mode="clip")


def _pulls(commands: Floats, taps: int) -> Floats:
    """(taps, T, J) each earlier command less the present one, so that a lag leaves a steady command as it is."""
    return recent(commands, len(commands), taps)[1:] - commands


def _stops(states: Floats, commands: Floats) -> Floats:
    """(2, J) the lowest and highest state, where commands have gone clearly past it, and else infinite."""
    low, high = states.min(axis=0), states.max(axis=0)
    return np.array(
        [
            np.where(commands.min(axis=0) < low - OVERSHOOT, low + OVERSHOOT / 2, -np.inf),
            np.where(commands.max(axis=0) > high + OVERSHOOT, high - OVERSHOOT / 2, np.inf),
        ]
    )


def _blocked(arrays: Arrays, run: Run) -> Mask:
    # A gripper whose last move was to close may be on an object. One whose last move was to open is free.
    slow = np.abs(run.velocity) < 10 * CREEP
    gripping = np.array([run.heading <= 0, run.heading >= 0]) & arrays["squeezes"][:, None].astype(bool) & slow
    blocked: Mask = gripping | np.array([run.states < arrays["stops"][0], run.states > arrays["stops"][1]])
    return blocked


def _gram(run: Run, weights: Floats, taps: int) -> Floats:
    """(J, K + 1, K + 1) the weighted products of the K causes and, last, of what they explain."""
    columns = np.concatenate([_pulls(run.commands, taps).T, run.loads(), (run.states - run.commands).T[..., None]], 2)
    gram: Floats = (columns * weights.T[..., None]).transpose(0, 2, 1) @ columns
    return gram


def _solve(gram: Floats, prior: Floats) -> NDArray[Any]:
    return np.linalg.solve(gram[..., :-1, :-1] + prior, gram[..., :-1, -1:])[..., 0]


def _spread(noise: Floats, run: Run) -> Floats:
    spread: Floats = noise[0] + noise[1] * np.abs(run.velocity)
    return spread


def _noise(runs: Sequence[Run], errors: Sequence[Floats], weights: Sequence[Floats], least: Sequence[float]) -> Floats:
    """(2, J) the usual size of each joint's error at rest, and what each degree a second adds to it."""
    speed, size = np.abs(np.concatenate([run.velocity for run in runs])), np.abs(np.concatenate(errors))
    weight = np.concatenate(weights) / (1 + size)  # so that the few large errors do not set the scale
    weight /= weight.sum(axis=0) + 1e-9
    mean_speed, mean_size = (weight * speed).sum(axis=0), (weight * size).sum(axis=0)
    slope = (weight * (speed - mean_speed) * size).sum(axis=0) / ((weight * (speed - mean_speed) ** 2).sum(axis=0) + 1)
    slope = slope.clip(0)
    noise: Floats = np.maximum(1.5 * np.array([mean_size - slope * mean_speed, slope]), np.array(least)[:, None])
    return noise
