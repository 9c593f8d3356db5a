"""Fits the diagnosis on good runs, and applies it to another."""

from collections.abc import Sequence

import numpy as np

from safety_gate.calibration import MARGIN, joint_limits
from safety_gate.diagnosis import evidence, naming
from safety_gate.diagnosis.evidence import Evidence
from safety_gate.diagnosis.finding import Finding, describe
from safety_gate.diagnosis.naming import Verdict
from safety_gate.diagnosis.servo import Run, Servo
from safety_gate.layout import Layout
from safety_gate.scorers.base import Arrays
from safety_gate.steps import Episode
from safety_gate.world_model import hand_guided

SHORTEST = 1.0  # seconds; a shorter run shows nothing
SURE = ("units", "swap")  # these can make a tremor look like motion, and so like held commands


class Diagnoser:
    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self.layout = layout
        self.servo = Servo(layout, arrays)
        self._limits = arrays["limits"]

    @staticmethod
    def fit(layout: Layout, episodes: Sequence[Episode], rate: float) -> Arrays:
        """Each episode is measured by the servo of the others, and about `rate` of good ones will get a finding."""
        runs = [Run.of(layout, episode) for episode in episodes]
        servo, others = Servo.fit(layout, episodes, runs)
        peaks = np.array([evidence.measure(layout, each.trace(run)) for each, run in zip(others, runs, strict=True)])
        limits = joint_limits(MARGIN * peaks, np.ones(peaks.shape[1]), rate)
        return {**servo.arrays, "limits": limits}

    def diagnose(self, episode: Episode) -> Finding | None:
        """The fault in an episode of finite states and actions, or None if it is like the good runs."""
        verdict = self._verdict(episode) if len(episode.states) >= SHORTEST * self.layout.rate else None
        return describe(self.layout, verdict) if verdict else None

    def _verdict(self, episode: Episode) -> Verdict | None:
        layout, trace = self.layout, self.servo.trace(Run.of(self.layout, episode))
        found = Evidence.of(evidence.measure(layout, trace) / self._limits)
        every, ones = np.ones(len(layout.joints), bool), np.ones(len(layout.joints))
        # Hand-guided data shows neither sag nor lag, so no small offset or delay can be told from them.
        subtle = not self.servo.guided
        suspects, late = found.miss > 1, subtle and found.delay > 1
        if subtle and not suspects.any():
            suspects = found.offset > 1
        if late and hand_guided([episode]):
            return Verdict("copied", every, 0, ones)

        verdict = None
        if suspects.any() or late:
            verdict = naming.name(layout, self.servo, trace, suspects if suspects.any() else ~layout.grippers)
        if verdict and verdict.kind in SURE:
            return verdict
        # These two show in the commands alone, and would pass for a delay or an offset.
        if found.reversal > 1:
            _, start, size = evidence.seams(trace.run.commands)
            return Verdict("reversed", every, start, size * ones)
        if found.hold > 1:
            share, start = evidence.repeats(layout, trace.run.commands)
            return Verdict("hold", every, start, share * ones)
        return verdict
