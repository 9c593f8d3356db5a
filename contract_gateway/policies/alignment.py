"""Demonstrations on one timeline, so that the same step is the same moment of the task in each."""

from collections.abc import Sequence

import numpy as np

from safety_gate.layout import Floats

POINTS = 200  # at which runs are compared, so that a long run costs no more than a short one
STRIDES = np.array([0, 1, 2, 3])  # how many of its points a run may pass while the reference passes one
STRIDE_COSTS = np.array([0.3, 0, 0.3, 1.2])  # so that a stretch with no landmark is timed evenly


def align(runs: Sequence[Floats]) -> list[Floats]:
    """For each (T, J) run, its fractional row at every step of a shared timeline, which has the runs' mean pace."""
    even = np.array([sample(run, np.linspace(0, len(run) - 1, POINTS)) for run in runs])
    # Speeds count for more than places, which differ from scene to scene.
    shapes = np.concatenate([0.5 * _scaled(even), _scaled(np.gradient(even, axis=1))], axis=2)
    typical = shapes[np.square(shapes - shapes.mean(axis=0)).sum(axis=(1, 2)).argmin()]
    rows = [_warp(typical, shape) * (len(run) - 1) / (POINTS - 1) for run, shape in zip(runs, shapes, strict=True)]
    pace = np.mean(rows, axis=0)
    steps = np.linspace(0, pace[-1], round(pace[-1]) + 1)
    return [np.interp(steps, pace, row) for row in rows]


def sample(values: Floats, rows: Floats) -> Floats:
    """(T, F) values at fractional rows."""
    return np.stack([np.interp(rows, np.arange(len(values)), column) for column in values.T], axis=1)


def _scaled(values: Floats) -> Floats:
    """Each joint by its spread, but without magnifying the noise of one that hardly moves."""
    spread = values.std(axis=(0, 1))
    scaled: Floats = values / np.maximum(spread, 0.4 * spread.max() + 1e-12)
    return scaled


def _warp(reference: Floats, run: Floats) -> Floats:
    """Dynamic time warping: the point of `run` that matches each point of `reference`, smoothed."""
    costs = np.square(reference).sum(axis=1)[:, None] + np.square(run).sum(axis=1) - 2 * reference @ run.T
    points = np.arange(POINTS)
    sources = points - STRIDES[:, None]
    tolls = np.where(sources < 0, np.inf, STRIDE_COSTS[:, None])
    total = np.where(points == 0, 0, np.inf)
    strides = []
    for cost in costs[1:]:
        options = total[sources] + tolls
        strides.append(STRIDES[options.argmin(axis=0)])
        total = options.min(axis=0) + cost
    path = [POINTS - 1]
    for stride in reversed(strides):
        path.append(path[-1] - stride[path[-1]])
    window = np.hanning(15)
    padded = np.pad(np.array(path[::-1], float), len(window) // 2, "reflect", reflect_type="odd")
    return np.convolve(padded, window / window.sum(), "valid")
