"""Certifies the grasp that a chunk commands, by the outcome that the belief predicts for it."""

from collections.abc import Mapping

import numpy as np

from safety_gate.certifier import Certifier
from safety_gate.decision import Cause
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Layout
from safety_gate.outcome import grasp, packet
from safety_gate.outcome.model import OutcomeModel
from safety_gate.scorers.base import Arrays

CHANNEL = "belief"


class OutcomeCertifier(Certifier):
    """Its arrays are a model's, with `joint_scale` and `joint_offset`: radians = value * scale + offset."""

    name = "outcome"

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self.model = OutcomeModel(arrays)

    def radians(self, values: Floats) -> Floats:
        return np.asarray(values * self.arrays["joint_scale"] + self.arrays["joint_offset"])

    def certify(self, origin: Floats, rows: Floats, estimates: Mapping[str, Estimate]) -> Cause | None:
        pose = grasp.commanded(self.radians(origin), self.radians(rows))
        if pose is None:
            return None
        if isinstance(pose, str):
            return Cause("outcome", "policy", "unknown", f"no outcome is known for a grasp that {pose}.")
        data = estimates[CHANNEL].data if CHANNEL in estimates else b""
        if len(data) != packet.BYTES:
            detail = f"the grasp needs a fresh belief of {packet.BYTES} bytes. Check the belief node and its link."
            return Cause("outcome", "sensor", "unknown", detail, CHANNEL)
        anchor, belief = packet.unpack(data, self.model.ranges)
        action, (low, high) = grasp.relative(anchor, pose), self.arrays["action_range"]
        where = f"the grasp at ({pose[0] * 1e3:.0f}, {pose[1] * 1e3:.0f}) mm"
        slack = 0.01 * (high - low)
        if not np.all((low - slack <= action) & (action <= high + slack)):
            return Cause("outcome", "policy", "unknown", f"{where} is further off the object than any that was tried.")
        confidence = float(self.model.confidence(belief, action[None])[0])
        if (verdict := self.model.state(confidence)) == "safe":
            return None
        needed = max(self.model.limit, 1 - self.model.limit)
        detail = (
            f"{where} {'is predicted to fail' if verdict == 'unsafe' else 'may fail'}: "
            f"confidence {confidence:.3f} (a risk of {self.model.risk:g} needs {needed:.3f})."
        )
        return Cause("outcome", "policy", verdict, detail, CHANNEL, confidence, needed)
