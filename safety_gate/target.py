"""Certifies a descent with open jaws by what an estimated channel says is under them."""

from collections.abc import Mapping

import numpy as np

from safety_gate.certifier import Certifier
from safety_gate.decision import Cause, State
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate
from safety_gate.frames import express
from safety_gate.hypotheses import posterior, spread
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import CLEAR, hand

OPEN = 0.3  # rad of the jaw: with less, it carries something or can take nothing


class TargetCertifier(Certifier):
    """For one SO-101. Once the hand is down it hides the target, so only the way down from above CLEAR is judged.

    Its arrays: `channel`, the name's bytes; `confidence`, the weight needed within `radius` metres of the jaws;
    `joint_scale` and `joint_offset`, where radians = value * scale + offset.
    """

    name = "target"

    def certify(self, origin: Floats, rows: Floats, estimates: Mapping[str, Estimate]) -> Cause | None:
        arrays = self.arrays
        angles = np.vstack([origin, rows]) * arrays["joint_scale"] + arrays["joint_offset"]
        poses, heights, _ = hand(angles)
        low = heights < CLEAR
        entries = 1 + np.flatnonzero(~low[:-1] & low[1:] & (angles[1:, 5] > OPEN))
        if not len(entries):
            return None
        # A later descent is judged when it is the next one.
        down = entries[0] + np.flatnonzero(np.logical_and.accumulate(low[entries[0] :]))
        channel, needed, radius = arrays["channel"].tobytes().decode(), arrays["confidence"][0], arrays["radius"][0]

        def unknown(why: str) -> Cause:
            return Cause("target", "sensor", "unknown", f"the hand may not come down: {channel} {why}", channel)

        if channel not in estimates:
            return unknown("is missing, stale or invalid. Check its estimator.")
        if estimates[channel].observability == "unobservable":
            return unknown("is unobservable. Clear the cameras' view.")
        try:
            hypotheses = posterior(express(estimates[channel], unit="m"))
        except Refusal as refusal:
            return unknown(f"cannot be read. {refusal}")
        place = poses[down[heights[down].argmin()], :2]
        inside = outside = 0.0
        for each in hypotheses:
            gap, sigma = np.hypot(*(each.values[:2] - place)), spread(each.covariance)
            inside += each.weight * (gap <= radius and sigma <= radius / 2)
            outside += each.weight * (gap > radius + 2 * sigma)
        if inside >= needed:
            return None
        where = f"under the jaws at ({place[0] * 1e3:.0f}, {place[1] * 1e3:.0f}) mm"
        detail = f"{channel} is {where} with a weight of {inside:.2f} (it takes {needed:.2f})."
        verdict: State = "unsafe" if outside >= needed else "unknown"
        return Cause("target", "policy", verdict, detail, channel, float(inside), float(needed))
