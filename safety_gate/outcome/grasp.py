"""The one kind of grasp that outcomes are learned for, and how to read it from an SO-101's joint angles.

The hand comes straight down with open jaws, shuts them at HEIGHT and goes straight up. So a grasp is a pose in the
plane: (x, y) between the jaws in metres, and the direction in which they open in radians.
"""

import math

import numpy as np

from safety_gate.kinematics import FOREARM, PAN, ROLL_ZERO, SHOULDER, TIP, UPPER_ARM, WRIST
from safety_gate.layout import Floats, Mask

HEIGHT = 0.012  # m of the fingertips, as commanded
CLEAR = 0.052  # m: above this the fingertips pass over any object
WIDE, SHUT = 0.8, 0.0  # rad of the jaw
MIDDLE = 0.02  # m from the roll axis to between the open jaws
AREA = np.array([[0.17, -0.06], [0.27, 0.06]])  # opposite corners of where an object's centre can be, in metres
SURROUND = 0.08  # m around AREA in which a low hand could touch the object

# How far a chunk may depart from that grasp.
OFF_COLUMN, OFF_HEIGHT, OFF_ANGLE, OFF_JAW = 0.002, 0.003, math.radians(2), 0.1

_LINKS = np.array([complex(*UPPER_ARM), complex(*FOREARM), WRIST[0] + TIP[0]])


def hand(angles: Floats) -> tuple[Floats, Floats, Floats]:
    """For (K, 6) radians: the (K, 3) planar poses, the (K,) heights, and the (K,) tilts from straight down."""
    pitches = np.cumsum(angles[:, 1:4], axis=1)
    reach = np.exp(-1j * pitches) @ _LINKS + complex(*SHOULDER)
    yaw = angles[:, 4] - ROLL_ZERO - angles[:, 0]
    centre = PAN[0] + reach.real * np.exp(-1j * angles[:, 0]) + MIDDLE * np.exp(1j * yaw)
    return np.stack([centre.real, centre.imag, yaw], axis=1), reach.imag + PAN[1], pitches[:, -1] - math.pi / 2


def among_objects(poses: Floats, heights: Floats) -> Mask:
    near = ((poses[:, :2] > AREA[0] - SURROUND) & (poses[:, :2] < AREA[1] + SURROUND)).all(axis=1)
    return np.asarray(near & (heights < CLEAR))


def commanded(origin: Floats, rows: Floats) -> Floats | str | None:
    """The grasp in these (K, 6) rows after the command `origin`, or how they depart from one. None: they stay clear."""
    angles = np.vstack([origin, rows])
    poses, heights, tilts = hand(angles)
    inside = among_objects(poses, heights)
    low = 1 + np.flatnonzero(inside[1:])
    if not len(low):
        return None
    grasp: Floats = poses[low[heights[low].argmin()]]
    jaw, depth = angles[:, 5], heights[low] - HEIGHT
    wide, raised = jaw > WIDE - OFF_JAW, depth > OFF_HEIGHT
    departures = {
        "tilts the hand": np.abs(tilts[low]) > OFF_ANGLE,
        "moves sideways": np.abs(poses[inside] - grasp) > (OFF_COLUMN, OFF_COLUMN, OFF_ANGLE),
        "goes too low": depth < -OFF_HEIGHT,
        "opens the jaws too far": jaw[low] > WIDE + OFF_JAW,
        "comes down without opening the jaws": ~inside[low - 1] & ~wide[low],
        "shuts the jaws too high": raised & wide[low - 1] & ~wide[low],
        "lifts with the jaws half open": raised & ~wide[low] & (jaw[low] > SHUT + OFF_JAW),
    }
    return next((how for how, where in departures.items() if where.any()), grasp)


def placed(anchor: Floats, actions: Floats) -> Floats:
    """(..., 3) poses on the table, for (..., 3) actions in the frame of the (3,) pose `anchor`."""
    centre = complex(*anchor[:2]) + (actions[..., 0] + 1j * actions[..., 1]) * np.exp(1j * anchor[2])
    return np.stack([centre.real, centre.imag, anchor[2] + actions[..., 2]], axis=-1)


def relative(anchor: Floats, pose: Floats) -> Floats:
    """The inverse of `placed`, for one pose."""
    offset = complex(*(pose[:2] - anchor[:2])) * np.exp(-1j * anchor[2])
    return np.array([offset.real, offset.imag, pose[2] - anchor[2]])
