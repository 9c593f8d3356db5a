"""The way from any pose to a cube, to the mat and back to rest, as joint targets in degrees."""

import cmath
import math

import numpy as np

from contract_gateway.contract.units import JointMap
from contract_gateway.sim.arm import RANGES, reach
from contract_gateway.sim.expert import CLEARANCE, SAG, SQUEEZE
from contract_gateway.sim.world import CUBE, MAT, REST
from safety_gate.kinematics import PAN, TIP
from safety_gate.layout import Floats

UNITS = JointMap.between(RANGES, "degrees")
STRIDE = 1.6  # degrees a tick
LOW, HIGH = 0.013, 0.08  # m
WIDE = 0.62  # rad of the jaw
PAUSE = 5  # ticks at each pose, for the arm to catch up


def poses(cube: Floats) -> Floats:
    """(S, 6) poses to pass through. The first is above the cube, and the second is around it."""
    mat = np.subtract(MAT, (0, CLEARANCE))
    stops = [(cube, HIGH, WIDE), (cube, LOW, WIDE), (cube, LOW, SQUEEZE), (cube, HIGH, SQUEEZE)]
    stops += [(mat, HIGH, SQUEEZE), (mat, LOW + 0.002, SQUEEZE), (mat, LOW + 0.002, WIDE), (mat, HIGH, WIDE)]
    return UNITS.from_radians([*(_pose(*stop) for stop in stops), REST.tolist()])


def follow(start: Floats, stops: Floats, stage: int, waited: int, count: int) -> list[tuple[Floats, int, int]]:
    """`count` ticks from `start`, toward stop number `stage`: each row, its stage, and the ticks waited there."""
    steps = [(start, stage, waited)]
    for _ in range(count - 1):
        way = stops[stage] - start
        length = np.abs(way).max()
        start, waited = (start + way * STRIDE / length, 0) if length > STRIDE else (stops[stage], waited + 1)
        if waited > PAUSE and stage < len(stops) - 1:
            stage, waited = stage + 1, 0
        steps.append((start, stage, waited))
    return steps


def _pose(place: Floats, height: float, jaw: float) -> list[float]:
    turn = cmath.rect(1, math.atan2(place[1], place[0] - PAN[0]))
    aim = complex(*place[:2]) + complex(SAG, CUBE / 2 + TIP[1] + CLEARANCE) * turn
    return [*reach(np.array([aim.real, aim.imag, height]), 1.43 - 3 * height), REST[4], jaw]
