"""The tower, the board that it stands on, and the rod that pushes it.

The world frame is the board's: metres from the middle of its top, x away from the arm, y to the arm's left, z up.
Even layers, counted from 0 at the bottom, run along x. Slots count toward +y in those, and toward +x in the others.
"""

import numpy as np

from safety_gate.kinematics import FOREARM, PAN, SHOULDER, UPPER_ARM, WRIST
from safety_gate.layout import Floats

LENGTH, WIDTH, HEIGHT = 0.075, 0.025, 0.015  # of a block
LAYERS, SLOTS = 8, 3

MARKER = 0.04  # the side of the black square of DICT_4X4_50 markers 0 to 3, which lie with their tops toward +y
MARKERS = np.array([(-0.08, 0.08), (0.08, 0.08), (0.08, -0.08), (-0.08, -0.08)])

BOARD = np.array([0.44, 0.0, 0.05])  # from the arm's base
ROD = 0.19  # from the wrist's roll joint to the rod's end, along the roll axis


def centres() -> Floats:
    """(LAYERS, SLOTS, 3) the middle of each block of an upright tower."""
    layer, slot = np.mgrid[:LAYERS, :SLOTS]
    across = (slot - 1) * WIDTH
    return np.stack([across * (layer % 2), across * (1 - layer % 2), (layer + 0.5) * HEIGHT], axis=-1)


def placed(points: Floats, heights: Floats, offset: Floats, twist: float, lean: Floats) -> Floats:
    """(..., 3) points of an upright tower, once it is turned, moved and sheared. Angles are radians.

    `heights` (...) is the middle of the layer that each point is on: a leaning tower is a staircase of level layers.
    """
    cos, sin = np.cos(twist), np.sin(twist)
    moved: Floats = points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    moved[..., :2] += offset + (heights - HEIGHT / 2)[..., None] * np.tan(lean)
    return moved


def rod_end(angles: Floats) -> Floats:
    """(..., 3) in the world frame, for (..., J) radians with shoulder_pan first."""
    links = np.array([complex(*UPPER_ARM), complex(*FOREARM), WRIST[0] + ROD])
    end = complex(*SHOULDER) + np.exp(-1j * np.cumsum(angles[..., 1:4], axis=-1)) @ links
    pan = -angles[..., 0]
    place = np.stack([PAN[0] + end.real * np.cos(pan), end.real * np.sin(pan), PAN[1] + end.imag], axis=-1)
    return np.asarray(place - BOARD)
