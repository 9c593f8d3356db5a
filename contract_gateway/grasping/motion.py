"""The joint commands of one grasp. The corpus and the policy both run these, so they have the same outcomes."""

import math

import numpy as np

from contract_gateway.contract.units import JointMap
from contract_gateway.sim.arm import RANGES, reach
from safety_gate.kinematics import ROLL_ZERO
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import HEIGHT, MIDDLE, SHUT, WIDE

RATE = 30
UNITS = JointMap.between(RANGES, "degrees")
LOOK = np.array([0.9, -0.9, 0.5, 1.4, 0.0, WIDE])  # out of the cameras' way
AT_LOOK = 0.06  # rad: more than the arm sags
HOVER = 0.066  # m: about as high as the wrist can point straight down

# Steps that each part takes.
TRANSIT, DESCENT, CLOSING, SQUEEZE, WAIT = 36, 15, 12, 5, 6
GRIPPED = DESCENT + CLOSING + SQUEEZE


def looking(angles: Floats) -> bool:
    return bool(np.abs(angles - LOOK).max() < AT_LOOK)


def stroke(grasp: Floats) -> Floats:
    """(T, 6) radians, from above the (3,) planar pose `grasp`: down, shut, up and wait."""
    x, y = grasp[:2] - MIDDLE * np.array([math.cos(grasp[2]), math.sin(grasp[2])])
    down = np.array([reach(np.array([x, y, z]), math.pi / 2) for z in HOVER + (HEIGHT - HOVER) * _ease(DESCENT)])
    arm = np.concatenate([down, np.repeat(down[-1:], CLOSING + SQUEEZE, 0), down[::-1], np.repeat(down[:1], WAIT, 0)])
    jaw = np.full(len(arm), SHUT)
    jaw[: DESCENT + CLOSING] = np.append(np.full(DESCENT, WIDE), WIDE + (SHUT - WIDE) * _ease(CLOSING))
    return np.column_stack([arm, grasp[2] + ROLL_ZERO + arm[:, 0], jaw])


def plan(grasp: Floats) -> Floats:
    """(T, 6) radians: from LOOK to above the grasp, then its stroke."""
    rows = stroke(grasp)
    return np.concatenate([LOOK + (rows[0] - LOOK) * _ease(TRANSIT)[:, None], rows])


def _ease(steps: int) -> Floats:
    return np.asarray((1 - np.cos(np.linspace(0, math.pi, steps))) / 2)
