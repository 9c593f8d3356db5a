"""The SO-101's dimensions, and how high its gripper is.

Angles are radians in the URDF's convention: at zero the upper arm stands up and the forearm and gripper point forward.
Each offset is (forward, up) in metres at that pose.
"""

import numpy as np
from numpy.typing import ArrayLike

from safety_gate.layout import Floats

PAN = (0.03884, 0.0648)  # from the mounting surface under the URDF's origin, which is 2.4 mm above it
SHOULDER = (0.0304, 0.0542)
UPPER_ARM = (0.028, 0.11257)
FOREARM = (0.1349, 0.0052)
WRIST = (0.0611, 0.0)
TIP = (0.1044, -0.0079)  # the end of the fixed jaw's inner face, before the roll
ROLL_ZERO = 0.04868  # the wrist_roll at which the jaws open straight up

# The height is a sum of sines: one for each link, and two for the part of TIP that turns with the roll,
# as cos(pitch) cos(roll) = (cos(pitch + roll) + cos(pitch - roll)) / 2.
_LINKS = np.array([UPPER_ARM, FOREARM, (WRIST[0] + TIP[0], 0), (0, TIP[1] / 2), (0, TIP[1] / 2)])
_LENGTHS = np.hypot(*_LINKS.T)
_PHASES = np.arctan2(_LINKS[:, 1], _LINKS[:, 0]) + np.array([0, 0, 0, ROLL_ZERO, -ROLL_ZERO])
_TURNS = -np.array([[0.0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 1, 1, 1], [0, 0, 1, 1, 1], [0, 0, 0, 1, -1]])


def tip_height(angles: ArrayLike) -> Floats:
    """Metres of the fixed jaw's tip above the mounting surface: (...,) for (..., 5) angles, shoulder_pan first."""
    height: Floats = np.sin(np.dot(angles, _TURNS) + _PHASES).dot(_LENGTHS) + (PAN[1] + SHOULDER[1])
    return height
