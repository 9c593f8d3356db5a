"""The one conversion between a topic's radians and a policy's units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.contract.declaration import Units
from safety_gate.layout import Floats, is_gripper


@dataclass(frozen=True)
class JointMap:
    """Per joint, `value = radians * scale + offset`."""

    scale: Floats
    offset: Floats

    @classmethod
    def between(cls, ranges: Mapping[str, tuple[float, float]], units: Units) -> "JointMap":
        """From each joint's radians at the two ends of its calibrated range; (high, low) reverses a joint.

        As in LeRobot, "degrees" count from the middle of the range, "normalized" spans it with -100..100, and in
        both a gripper runs 0..100. "radians" are the topic's own values.
        """
        scale, offset = [], []
        for joint, (first, last) in ranges.items():
            if units == "radians":
                gain, zero = 1.0, 0.0
            elif is_gripper(joint):
                gain, zero = 100 / (last - first), first
            elif units == "normalized":
                gain, zero = 200 / (last - first), (first + last) / 2
            else:
                gain, zero = math.copysign(math.degrees(1), last - first), (first + last) / 2
            scale.append(gain)
            offset.append(-zero * gain)
        return cls(np.array(scale), np.array(offset))

    def from_radians(self, radians: ArrayLike) -> Floats:
        return np.asarray(radians, np.float64) * self.scale + self.offset

    def to_radians(self, values: ArrayLike) -> Floats:
        return (np.asarray(values, np.float64) - self.offset) / self.scale
