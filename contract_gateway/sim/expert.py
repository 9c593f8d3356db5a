"""A scripted demonstrator for the cube task. It knows where the cube is, and never moves the same way twice."""

import cmath
import math

import numpy as np

from contract_gateway.sim.arm import reach
from contract_gateway.sim.world import CUBE, MAT, RATE, REST, REST_SPREAD, World
from safety_gate.kinematics import PAN, TIP
from safety_gate.layout import Floats

CLEARANCE = 0.011  # m between the fixed jaw and the cube, on the way down
SAG = 0.008  # m that the gripper falls short of where it is sent
SQUEEZE = 0.06  # rad: past where the jaw meets the cube
OVERLAP = 0.12  # s: like a person, it starts each move before the last has ended
TREMOR = math.radians(0.7)


def plan(world: World, seed: int) -> Floats:
    """(T, 6) commands in radians, one per tick, that do the task from where `world` stands and return to rest."""
    random = np.random.default_rng([seed, 1])
    pitch, roll = random.normal((1.4, REST[4]), 0.025)
    wide = random.uniform(0.7, 0.85)

    def pose(place: Floats, height: float, jaw: float, scatter: float = 0) -> Floats:
        # The fixed jaw is on the arm's left, so the roll axis passes to the left of the cube's centre.
        bearing = math.atan2(place[1], place[0] - PAN[0])
        aside = CUBE / 2 + TIP[1] + CLEARANCE
        aim = complex(*place[:2]) + complex(SAG, aside) * cmath.rect(1, bearing)
        point = np.array([aim.real, aim.imag, height])
        tilt = pitch - 3 * (height - 0.01)  # the wrist cannot point straight down from high up
        return np.array([*reach(point + random.normal(0, scatter, 3), tilt), roll, jaw])

    cube, mat = world.cube, MAT + random.normal(0, 0.005, 2) - (0, CLEARANCE)
    low, high = 0.013, random.uniform(0.065, 0.085)
    grasp, release = pose(cube, low, wide), pose(mat, low + 0.002, SQUEEZE)
    moves = [  # seconds, and where to
        (1.1, pose(cube, high, wide, 0.003)),
        (0.8, grasp),
        (0.6, np.append(grasp[:5], SQUEEZE)),
        (0.5, np.append(grasp[:5], SQUEEZE)),  # makes sure of the grip before lifting
        (0.6, pose(cube, high, SQUEEZE, 0.006)),
        (1.05, pose(mat, high, SQUEEZE, 0.006)),
        (0.7, release),
        (0.5, np.append(release[:5], 0.8 * wide)),
        (0.55, pose(mat + np.array([0, 0.006]), high, 0.8 * wide, 0.002)),
        (1.0, REST + REST_SPREAD * random.uniform(-0.5, 0.5, len(REST))),
    ]
    lengths = np.array([seconds for seconds, _ in moves]) * random.uniform(0.85, 1)
    lengths *= random.uniform(0.9, 1.1, len(moves))
    ends = random.uniform(0.1, 0.25) + np.cumsum(lengths - OVERLAP) + OVERLAP
    times = np.arange(0, ends[-1] + 0.35, 1 / RATE)[:, None]
    done = ((times - ends) / lengths + 1).clip(0, 1)
    eased = done**3 * (10 - 15 * done + 6 * done**2)  # minimum jerk
    poses = np.array([world.data.ctrl, *(to for _, to in moves)])

    # The hand wanders in transit, and steadies at both ends, at the cube and at the mat.
    steady = np.array([0, *ends[[1, 2, 3, 6, 7]], times[-1, 0]])
    freedom = 1 - np.exp(-(((times - steady) / 0.6) ** 2)).max(axis=1, keepdims=True)
    waves = np.sin(math.tau * (times[..., None] * random.uniform(0.3, 1.5, (6, 3)) + random.random((6, 3))))
    commands: Floats = poses[0] + eased @ np.diff(poses, axis=0) + TREMOR * freedom * waves.sum(axis=2)
    return commands
