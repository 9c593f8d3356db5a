"""Where the scene's two fixed cameras are. The estimator takes these as their calibration."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from safety_gate.estimate import Frame, Vector
from safety_gate.frames import axes
from safety_gate.layout import Floats

SIZE = (160, 120)


@dataclass(frozen=True)
class Pinhole:
    """Its x is to the right, its y up, and it looks along -z. It is turned by `yaw` about the vertical."""

    name: str
    position: Vector
    yaw: float
    tilt: float  # radians up from straight down
    fovy: float  # degrees

    @cached_property
    def frame(self) -> Frame:
        a, b = self.yaw / 2, self.tilt / 2
        w, z = math.cos(a), math.sin(a)
        return Frame(self.name, self.position, (w * math.cos(b), w * math.sin(b), z * math.sin(b), z * math.cos(b)))

    @cached_property
    def axes(self) -> Floats:
        return axes(self.frame)

    @property
    def focal(self) -> float:
        """In pixels."""
        return SIZE[1] / 2 / math.tan(math.radians(self.fovy) / 2)

    def hit(self, pixel: ArrayLike, height: float) -> Floats:
        """(3,) where the ray through this (column, row) meets the level plane at `height`."""
        right, down = (np.add(pixel, 0.5) - np.divide(SIZE, 2)) / self.focal
        ray = self.axes @ (right, -down, -1)
        return np.asarray(self.position + ray * (height - self.position[2]) / ray[2])


CAMERAS = {
    "top": Pinhole("top", (0.46, 0.0, 0.36), math.pi / 2, math.atan2(0.64, 0.77), 45),
    "side": Pinhole("side", (0.17, 0.42, 0.22), math.pi + 0.15, 1.03, 28),
}
