"""A scorer that compares each camera's picture with those that the demonstrations took from about the same pose."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout, Pixels
from safety_gate.pose_pools import Anchors, Indices, pool
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode, Steps

Look = Callable[[Indices, Pixels, Floats], None]  # from (N,) anchors and N thumbnails, fills (N, findings) measures

PATIENCE = 0.1  # seconds; one torn frame is not worth a hold
BLOCK = 32  # pictures worked on at once, so that they stay in the cache


class CameraScorer(Compound):
    """One column for each finding on each camera that the demonstrations have."""

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self._cameras = []
        for at, camera in enumerate(layout.cameras):
            if own := {key.split("/")[1]: array for key, array in arrays.items() if key.startswith(f"{at}/")}:
                self._cameras.append((camera, Anchors(layout, own["poses"]), self.look(own)))
        self.parts = tuple(camera for camera, _, _ in self._cameras for _ in self.findings)
        self.checks = np.arange(len(self.parts))  # a wrist camera's unrest must not blunt a fixed one
        self.patience = layout.steps(PATIENCE)
        self._limits = arrays.get("limits", np.ones(len(self.parts)))

    @classmethod
    @abstractmethod
    def learn(cls, pictures: Pixels, pools: Indices) -> Arrays:
        """One camera's arrays. `pools` is (anchors, P): which of the pictures were taken from near each anchor."""

    @abstractmethod
    def look(self, arrays: Arrays) -> Look:
        """What measures one camera, given what `learn` returned for it."""

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays | None:
        arrays: dict[str, NDArray[Any]] = {}
        for at, camera in enumerate(layout.cameras):
            if seen := [episode for episode in episodes if camera in episode.views]:
                poses, pools = pool(layout, [episode.states for episode in seen])
                steps, places = np.unique(pools, return_inverse=True)
                pictures = _gather([episode.views[camera] for episode in seen], steps)
                learnt = {"poses": poses, **cls.learn(pictures, places.reshape(pools.shape))}
                arrays |= {f"{at}/{name}": array for name, array in learnt.items()}
        return arrays or None

    def measure(self, steps: Steps) -> Floats:
        measures = np.zeros((len(self._cameras), steps.count, len(self.findings)))
        states = steps.states[-steps.count :]
        for at, (camera, anchors, look) in enumerate(self._cameras):
            if camera in steps.views:
                for first in range(0, steps.count, BLOCK):
                    block = slice(first, first + BLOCK)
                    look(anchors.nearest(states[block]), steps.views[camera][block], measures[at, block])
        return measures.swapaxes(0, 1).reshape(steps.count, -1)

    def explain(self, column: int) -> str:
        return self.findings[column % len(self.findings)].format(self.parts[column])


def _gather(runs: Sequence[Pixels], steps: Indices) -> Pixels:
    """The pictures at rising `steps`, counted through all runs, without joining the runs."""
    starts = np.cumsum([0, *map(len, runs[:-1])])
    shares = np.split(steps, np.searchsorted(steps, starts[1:]))
    return np.concatenate([run[own - start] for run, own, start in zip(runs, shares, starts, strict=True)])
