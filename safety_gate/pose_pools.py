"""Groups the steps of the demonstrations by pose, so that a picture is compared with those taken from about there."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout

Indices = NDArray[np.intp]

ANCHORS = 64  # at most; this bounds the gate file and the time of a fit
FINEST = 8.0  # degrees; a policy strays this far from its demonstrations, so closer anchors tell nothing more
CANDIDATES = 8192  # poses that the anchors and their pools are drawn from
MEMBERS = 16  # steps drawn from those that are nearest to an anchor
WITNESSES = 8  # steps drawn from as many episodes, however far: one visit cannot tell what stays from what varies
OUT_OF_STEP = 0.2  # seconds by which a picture may be older or newer than the joint state


class Anchors:
    def __init__(self, layout: Layout, poses: Floats) -> None:
        """`poses` is (A, J), in the data's units."""
        weighted = poses / layout.degree
        self._transposed = np.ascontiguousarray((weighted / layout.degree).T)
        self._half_norms = (weighted**2).sum(axis=1) / 2

    def nearest(self, states: Floats) -> Indices:
        """(N,) for (N, J) states."""
        nearest: Indices = (states @ self._transposed - self._half_norms).argmax(axis=1)
        return nearest


def pool(layout: Layout, runs: Sequence[Floats]) -> tuple[Floats, Indices]:
    """For each run's (T, J) states: (A, J) anchors, and (A, P) steps seen from near each, counted through all runs."""
    lengths = np.array([len(states) for states in runs])
    ends = np.cumsum(lengths)
    steps = np.linspace(0, ends[-1] - 1, min(ends[-1], CANDIDATES)).round().astype(np.intp)
    run = np.searchsorted(ends, steps, "right")
    states = np.concatenate(runs)[steps]
    chosen, distances = spread(states / layout.degree, ANCHORS, FINEST)
    nearest = distances.argmin(axis=0)

    firsts = np.flatnonzero(np.diff(run, prepend=-1))
    visits = np.stack([part.argmin(axis=1) for part in np.split(distances, firsts[1:], axis=1)], axis=1) + firsts
    order = np.take_along_axis(distances, visits, axis=1).argsort(axis=1)[:, :WITNESSES]
    members = [np.flatnonzero(nearest == anchor) for anchor in range(len(chosen))]
    drawn = np.array([own[np.linspace(0, len(own) - 1, MEMBERS).round().astype(int)] for own in members])
    picks = np.concatenate([drawn, np.take_along_axis(visits, order, axis=1)], axis=1)[..., None]

    around = steps[picks] + layout.steps(OUT_OF_STEP) * np.array([-1, 0, 1])
    return states[chosen], around.clip((ends - lengths)[run[picks]], ends[run[picks]] - 1).reshape(len(chosen), -1)


def spread(points: Floats, most: int, finest: float) -> tuple[list[int], Floats]:
    """Which of N points to keep, each the furthest from those before, and the (kept, N) squared distances to them."""
    columns = np.ascontiguousarray(points.T)
    chosen: list[int] = []
    distances = []
    gaps = np.full(len(points), np.inf)
    while len(chosen) < most and gaps.max() > finest**2:
        chosen.append(int(gaps.argmax()))
        distances.append(((columns - columns[:, chosen[-1], None]) ** 2).sum(axis=0))
        gaps = np.minimum(gaps, distances[-1])
    return chosen, np.array(distances)
