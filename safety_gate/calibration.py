"""Sets the limits of all scorers together, so that a stated share of good episodes sees a block."""

import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Scorer
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode

DEFAULT_RATE = 0.05
FOLDS = 10  # bounded, so that the time is linear in the episodes
MARGIN = 1.1  # the next run is on another day, and the worst good episode must itself pass
FURTHEST = 1.3  # times its own worst episode: how far the tails of other checks can push a check's limit
ODD = 1.5  # times the limit that the others need, from which one episode is said to blunt a check
ENOUGH = 5  # episodes, for one of them to be the odd one


class Blunting(msgspec.Struct, frozen=True):
    """One episode alone makes a check this many times less strict."""

    episode: int  # counting those calibrated on from 0
    step: int
    times: float
    detail: str


class Calibration(msgspec.Struct, frozen=True):
    """The gate holds when a scorer's level, divided by its scale, reaches the threshold."""

    scales: dict[str, float]
    threshold: float
    false_block_rate: float  # the share of good episodes expected to see a block, at most
    episodes: int  # how many it was calibrated on
    holds_per_hour: float  # the same rate, for episodes of that length run back to back
    bluntings: tuple[Blunting, ...] = ()  # the worst of each such episode


def calibrate(
    layout: Layout,
    scorer_types: Sequence[type[Scorer]],
    episodes: Sequence[Episode],
    calibrate_on: Sequence[Episode] = (),
    false_block_rate: float | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> tuple[list[Scorer], Calibration]:
    """Fit the scorers on `episodes`, and calibrate them on `calibrate_on` or else, cross-fitted, on `episodes`.

    `progress` is called with the fits done and the fits in all.
    """
    runs = calibrate_on or episodes
    if not episodes:
        raise Refusal("There are no episodes to fit on. Give at least 2.")
    rate = _supported_rate(false_block_rate, len(runs))
    _check_data(layout, episodes, "Episode")
    _check_data(layout, calibrate_on, "Calibration episode")
    names = [kind.name for kind in scorer_types]
    if len(set(names)) < len(names):
        raise Refusal(f"Two scorers have the same name among {', '.join(names)}. Rename or remove one.")

    scorers, scores = [], []
    fits = 1 if calibrate_on else 1 + min(FOLDS, len(episodes))
    for number, kind in enumerate(scorer_types):

        def report(done: int, before: int = number * fits) -> None:
            if progress:
                progress(before + done, len(scorer_types) * fits)

        arrays = kind.fit(layout, runs if issubclass(kind, Compound) and kind.fitted_on_runs else episodes)
        report(1 if arrays is not None else fits)
        if arrays is None:
            continue
        scorer = kind(layout, arrays)
        judges = [scorer] * len(runs) if calibrate_on else _cross_fit(scorer, episodes, report)
        scorers.append(scorer)
        scores.append([_scores(judge, run, at) for at, (judge, run) in enumerate(zip(judges, runs, strict=True))])
    if not scorers:
        raise Refusal("No scorer can be fitted on these episodes. Add one that reads states and actions.")

    peaks = [np.array([_peaks(scorer, each) for each in own]) for scorer, own in zip(scorers, scores, strict=True)]
    widths = [block.shape[1] for block in peaks]
    floors = np.repeat([float(isinstance(scorer, Compound)) for scorer in scorers], widths)
    limits = np.split(joint_limits(np.concatenate(peaks, axis=1), floors, rate), np.cumsum(widths)[:-1])
    scales = {scorer.name: float(own[0]) for scorer, own in zip(scorers, limits, strict=True)}
    for at, scorer in enumerate(scorers):
        if isinstance(scorer, Compound):
            columns = limits[at][np.unique(scorer.checks, return_inverse=True)[1]]
            scorers[at] = scorer.with_limits(columns)
            # Checks that take turns can outlast a scorer's patience where none does alone.
            together = sorted(_highest_level(each / columns, scorer.patience) for each in scores[at])
            scales[scorer.name] = max(1.0, together[_rank(len(runs), rate)])
    bluntings = _bluntings(scorers, scores, peaks, rate)
    hours = sum(len(run.states) for run in runs) / layout.rate / 3600
    return scorers, Calibration(scales, MARGIN, rate, len(runs), rate * len(runs) / hours, bluntings)


def joint_limits(peaks: Floats, floors: Floats, rate: float) -> Floats:
    """(K,) limits, none under its floor, of which a new episode passes any with a chance of about `rate`.

    `peaks` is (episodes, K). Each check is put in units of its own spread, and the conformal order statistic is taken
    of an episode's worst check. So checks share one budget of false blocks, and none sets the units of another.
    """
    count = len(peaks)
    rank = _rank(count, rate)
    trimmed = np.minimum(peaks, np.sort(peaks, axis=0)[rank])  # episodes that will be blocked anyway widen nothing
    centre = trimmed.mean(axis=0)
    spread = np.maximum(trimmed.std(axis=0, ddof=1), 1e-3 * peaks.max(axis=0, initial=1e-9))
    unusual = np.where(peaks > floors, np.maximum((peaks - centre) / spread, 0.0), 0.0)
    # An episode is part of the centre and spread that it is measured by, and a new one is not. This is how far out a
    # new one must lie to look as unusual once it is counted in.
    room = np.maximum(1 - (count + 1) * unusual**2 / count**2, 1e-9)
    afresh = np.where(peaks > trimmed, unusual, unusual * (count + 1) / count * np.sqrt((count - 1) / count / room))

    limits = np.empty(len(floors))
    for check, own in enumerate(peaks.T):
        others = centre[check] + spread[check] * np.delete(afresh, check, axis=1).max(axis=1, initial=0.0)
        bars = np.maximum(own, np.minimum(others, FURTHEST * own.max()))
        limits[check] = np.sort(bars)[rank]
    # A score that is zero on every good episode tells nothing of its units, so it is taken at face value.
    return np.where(peaks.any(axis=0), np.maximum(limits, floors), 1.0)


def _bluntings(
    scorers: Sequence[Scorer], scores: Sequence[Sequence[Floats]], peaks: Sequence[Floats], rate: float
) -> tuple[Blunting, ...]:
    count, found = len(peaks[0]), []
    if count < ENOUGH or _rank(count, rate) < count - 1:  # with more episodes, the worst is left to be blocked
        return ()
    for scorer, own, block in zip(scorers, scores, peaks, strict=True):
        checks = _checks(scorer)
        for check, levels in zip(np.unique(checks), block.T, strict=True):
            worst, needed = int(levels.argmax()), max(np.sort(levels)[-2], float(isinstance(scorer, Compound)))
            if levels[worst] > ODD * needed > 0:
                step, column = divmod(int((own[worst] * (checks == check)).argmax()), len(checks))
                found.append(Blunting(worst, step, float(levels[worst] / needed), scorer.explain(column)))
    worst_of = {each.episode: each for each in sorted(found, key=lambda each: each.times)}
    return tuple(worst_of[episode] for episode in sorted(worst_of))


def _rank(count: int, rate: float) -> int:
    """Among `count` sorted values, the index of the one that a new value exceeds with a chance of at most `rate`."""
    return min(count, max(1, math.ceil((count + 1) * (1 - rate) - 1e-9))) - 1


def _cross_fit(scorer: Scorer, episodes: Sequence[Episode], report: Callable[[int], None]) -> list[Scorer]:
    """For each episode, a scorer of this kind that was fitted without it."""
    folds = min(FOLDS, len(episodes))
    judges = []
    for fold in range(folds):
        arrays = scorer.fit(scorer.layout, [episode for at, episode in enumerate(episodes) if at % folds != fold])
        # None means that only this fold has what the scorer reads, so no other fit can judge it.
        judges.append(scorer if arrays is None else type(scorer)(scorer.layout, arrays))
        report(2 + fold)
    return [judges[at % folds] for at in range(len(episodes))]


def _scores(scorer: Scorer, episode: Episode, number: int) -> Floats:
    scores = np.asarray(scorer.score(episode.as_steps()), dtype=np.float64)
    shape = (len(episode.states), len(scorer.parts))
    if scores.shape != shape:
        raise Refusal(f"Scorer {scorer.name} gave scores of shape {scores.shape}, not {shape}. Fix or remove it.")
    bad = np.argwhere(~np.isfinite(scores) | (scores < 0))
    if len(bad):
        raise Refusal(
            f"Scorer {scorer.name} gave {scores[tuple(bad[0])]} at step {bad[0, 0]} of episode {number}, "
            "where a score is finite and zero or more. Fix or remove it."
        )
    return scores


def _checks(scorer: Scorer) -> NDArray[np.int_]:
    """The check that each column belongs to. A plain scorer is one check."""
    return scorer.checks if isinstance(scorer, Compound) else np.zeros(len(scorer.parts), int)


def _peaks(scorer: Scorer, scores: Floats) -> list[float]:
    """The highest level that each of a scorer's checks reaches in an episode."""
    checks = _checks(scorer)
    return [_highest_level(scores[:, checks == check], scorer.patience) for check in np.unique(checks)]


def _highest_level(scores: Floats, patience: int) -> float:
    """A step's level, which the gate compares, is the lowest of its last `patience` steps' largest columns."""
    largest = scores.max(axis=1)
    levels = largest.copy()
    for back in range(1, patience):
        levels[back:] = np.minimum(levels[back:], largest[:-back])
    return float(levels.max())


def _supported_rate(requested: float | None, count: int) -> float:
    if requested is not None and not 0 < requested < 1:
        raise Refusal(f"The false block rate is {requested}. Give a share between 0 and 1, such as {DEFAULT_RATE}.")
    if count < 2:
        raise Refusal(f"Calibration needs at least 2 episodes and has {count}. With 19, about 5% of good runs block.")
    lowest = 1 / (count + 1)
    if requested is None:
        return max(DEFAULT_RATE, lowest)
    if requested < lowest - 1e-12:
        raise Refusal(
            f"A false block rate of {requested:g} needs at least {np.ceil(1 / requested - 1 - 1e-9):.0f} episodes, and "
            f"there are {count}. Record more, or ask for {math.ceil(lowest * 1e4) / 1e4:g} or more."
        )
    return requested


def _check_data(layout: Layout, episodes: Sequence[Episode], label: str) -> None:
    for number, episode in enumerate(episodes):
        shape = (len(episode.states), len(layout.joints))
        where = f"{label} {number} (counting those given from 0)"
        if not shape[0] or episode.states.shape != shape or episode.actions.shape != shape:
            raise Refusal(
                f"{where} has states of shape {episode.states.shape} and actions of shape {episode.actions.shape}, "
                f"where both need one or more rows of {shape[1]} joints. Leave it out."
            )
        for what, rows in (("state", episode.states), ("action", episode.actions)):
            bad = np.argwhere(~(np.abs(rows) < 1e9))  # NaN fails too; no joint's position is that large in any units
            if len(bad):
                step, joint = bad[0]
                raise Refusal(
                    f"{where} has {rows[step, joint]} as the {what} of {layout.joints[joint]} at step {step}. "
                    "Leave that episode out."
                )
