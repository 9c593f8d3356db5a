"""The names, rate and scale of the arrays that a gate works on."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]

THUMBNAIL = (30, 40, 3)  # rows, columns, RGB: all that the gate sees of a camera


class Layout(msgspec.Struct, frozen=True):
    """Joint order, steps per second and camera names.

    `degree` is, per joint, about one degree in the data's own units (1 for degrees or percent, 0.017 for radians),
    so that a tolerance can be stated once for any units.
    """

    joints: tuple[str, ...]
    rate: float
    degree: tuple[float, ...]
    cameras: tuple[str, ...] = ()
    estimates: dict[str, int] = {}  # by estimated channel, how many values it has

    @property
    def channels(self) -> tuple[str, ...]:
        """Those that the gate reads, besides the joints."""
        return (*self.cameras, *self.estimates)

    @property
    def grippers(self) -> Mask:
        return np.array([is_gripper(joint) for joint in self.joints])

    def steps(self, seconds: float) -> int:
        """The nearest whole number of steps, at least one."""
        return max(1, round(seconds * self.rate))


def is_gripper(joint: str) -> bool:
    return "gripper" in joint.lower() or "jaw" in joint.lower()


def guess_degree(joints: tuple[str, ...], positions: Floats) -> tuple[float, ...]:
    """`Layout.degree` for (T, J) positions in unstated units. An arm that never passes 2 pi is in radians."""
    reach = np.abs(positions).max(axis=0)
    arm = [far for joint, far in zip(joints, reach, strict=True) if not is_gripper(joint)]
    radians = max(arm, default=math.inf) <= math.tau
    return tuple(math.radians(1) if radians and far <= math.tau else 1.0 for far in reach)
