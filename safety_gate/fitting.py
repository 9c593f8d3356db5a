"""Good runs in, a locked model out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from safety_gate.calibration import calibrate
from safety_gate.certifier import Certifier
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.layout import Layout
from safety_gate.limits import Limits, Workspace
from safety_gate.model import GateModel
from safety_gate.scorers import BUILT_IN
from safety_gate.scorers.base import Scorer
from safety_gate.steps import Episode


def fit(
    layout: Layout,
    episodes: Sequence[Episode],
    *,
    calibrate_on: Sequence[Episode] = (),
    false_block_rate: float | None = None,
    shadow: bool = False,
    scorers: Sequence[type[Scorer]] = BUILT_IN,
    certifiers: Sequence[Certifier] = (),
    workspace: Workspace | None = None,
    progress: Callable[..., None] | None = None,
) -> GateModel:
    """Learn what is normal from `episodes`, calibrate on them or on `calibrate_on`, and lock the threshold."""
    fitted, calibration = calibrate(layout, scorers, episodes, calibrate_on, false_block_rate, progress)
    good = [*episodes, *calibrate_on]
    limits = replace(Limits.fit(layout, good), workspace=workspace.under(good) if workspace else None)
    # A pose that an episode really started from: the average of two may be one that the arm cannot take.
    starts = np.array([episode.states[0] for episode in episodes])
    start = starts[np.abs((starts - np.median(starts, axis=0)) / layout.degree).sum(axis=1).argmin()]
    diagnosis = Diagnoser.fit(layout, calibrate_on or episodes, calibration.false_block_rate)
    return GateModel(layout, limits, start, tuple(fitted), shadow, tuple(certifiers), diagnosis).lock(calibration)
