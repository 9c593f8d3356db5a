"""A task with no end, so that the arm has always somewhere to go: the raised hand draws a circle."""

import math
from pathlib import Path

import numpy as np

from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.contract.units import JointMap
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.sim.world import JOINTS, RANGES, RATE, World
from safety_gate.layout import Floats, Pixels

CENTRE = np.array([0.0, -45.0, 20.0, 30.0, -80.0, 20.0])
RADIUS, TURN = 20.0, math.tau / 75  # degrees; radians of the circle a tick
LEAD = 4  # ticks by which a command leads the arm
SIZE = (40, 30)
UNITS = JointMap.between(RANGES, "degrees")
_PICTURES = np.random.default_rng(0).integers(80, 120, (7, SIZE[1], SIZE[0], 3), np.uint8)


def picture(number: int) -> Pixels:
    return _PICTURES[number % len(_PICTURES)]


def poses(phases: Floats) -> Floats:
    rows = np.tile(CENTRE, (len(phases), 1))
    rows[:, 0] += RADIUS * np.cos(phases)
    rows[:, 2] += RADIUS * np.sin(phases)
    return rows


class Circle(Policy):
    declaration = Declaration("circle", "policy", Schema(JOINTS, RATE, "degrees", {"top": SIZE}))

    def act(self, observation: Observation) -> Floats:
        away = observation.joints - CENTRE
        return poses(math.atan2(away[2], away[0]) + TURN * np.arange(LEAD, LEAD + 20))


def start(world: World, phase: float) -> None:
    world.restart(UNITS.to_radians(poses(np.array([phase]))[0]), 0)
    world.advance(0.3)


def demonstrate(folder: Path) -> Path:
    world = World()
    with DatasetWriter(folder, JOINTS, RATE, {}) as writer:
        for phase in np.linspace(0, math.tau, 20):
            start(world, phase)
            for action in poses(phase + TURN * np.arange(LEAD, LEAD + 90)):
                writer.add(UNITS.from_radians(world.positions), action, {})
                world.command(UNITS.to_radians(action))
                world.advance(1 / RATE)
            writer.end_episode("circle")
    return folder
