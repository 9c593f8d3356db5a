"""The perturbations of the guidance trials, and one simulated run under one of them."""

import math
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.policies.base import Observation, Policy
from contract_gateway.sim.arm import HIGH, LOW
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.world import CAMERAS, PATCH, RATE, REST, World
from contract_gateway.terms import Terms
from safety_gate.causes import WAITING
from safety_gate.kinematics import tip_height

PERTURBED = ("start", "push", "bias", "camera", "moved")
KINDS = (*PERTURBED, "none", "expired")
SECONDS = 9  # a demonstration lets go of the cube after about 5
ARM = np.array([1, 1, 1, 1, 1, 0])


class Perturbed(World):
    """The same kind and seed give the same perturbation."""

    def prepare(self, kind: str, seed: int) -> None:
        self._kind, self._bias, self._slid = "none", np.zeros(6), False
        self.reset(seed)
        random = np.random.default_rng([seed, KINDS.index(kind)])
        angle = random.uniform(0, math.tau)
        heading = np.array([math.cos(angle), math.sin(angle), 0])
        if kind == "start":  # each joint up to 30 degrees from rest, with the tip clear of the cube
            poses = (REST + math.radians(30) * random.uniform(-1, 1, (100, 6)) * ARM).clip(LOW, HIGH)
            cube = self.data.joint("cube").qpos.copy()
            self.restart(poses[(tip_height(poses[:, :5]) > 0.05).argmax()], seed)
            self.data.joint("cube").qpos = cube
            self.advance(0.3)
        elif kind == "push":  # 10 to 20 N on the hand, level, for 0.3 s
            self._force, self._when = heading * random.uniform(10, 20), self.data.time + random.uniform(0.3, 4)
        elif kind == "bias":  # each joint goes up to 5 degrees past its commands
            self._bias = math.radians(5) * random.uniform(-1, 1, 6) * ARM
        elif kind == "camera":  # one camera is turned by 2 to 6 degrees
            self.knock(random.choice(list(CAMERAS)), random.choice([-1, 1]) * random.uniform(2, 6))
        elif kind == "moved":  # the cube slides 2 to 4 cm, within its patch, during the reach
            self._place = (self.cube + heading * random.uniform(0.02, 0.04))[:2].clip(*PATCH)
            self._when = self.data.time + random.uniform(0.2, 1)
        elif kind == "expired":  # the cube is 1 to 3 cm outside the patch, where no demonstration went
            axis, side, place = random.integers(2), random.integers(2), self.cube[:2]
            place[axis] = PATCH[side][axis] + (2 * side - 1) * random.uniform(0.01, 0.03)
            self.place_cube(*place)
        self._kind = kind

    def command(self, radians: ArrayLike) -> None:
        super().command(radians + self._bias)

    def disturb(self) -> None:
        if self._kind == "push":
            self.data.body("hand").xfrc_applied[:3] = self._force * (0 <= self.data.time - self._when < 0.3)
        if self._kind == "moved" and self.data.time >= self._when and not self._slid:
            self._slid = True
            self.place_cube(*self._place)


class Sighted(Policy):
    """Takes its pictures straight from the simulator when it acts, which spares rendering every other tick."""

    def __init__(self, policy: Policy, world: World) -> None:
        self._policy, self._world = policy, world
        schema = msgspec.structs.replace(policy.declaration.schema, cameras={})
        self.declaration = msgspec.structs.replace(policy.declaration, schema=schema)

    def act(self, observation: Observation) -> ArrayLike:
        return self._policy.act(replace(observation, frames={name: self._world.render(name) for name in CAMERAS}))

    def reset(self) -> None:
        self._policy.reset()


class Result(NamedTuple):
    succeeded: bool
    held_for: str  # the kind of the first hold's cause, if there was one


def run(world: Perturbed, terms: Terms, policy: Policy, kind: str, seed: int) -> Result:
    """Until the cube is on the mat, the gate has held for a second, or time is up. Answers take 1 to 3 ticks."""
    world.prepare(kind, seed)
    driver, held_for, holding = policy if terms.robot.sizes else Sighted(policy, world), "", 0
    for contract, _, step in drive(world, terms, driver, SECONDS, latency=1 + seed % 3):
        world.disturb()
        holding = (holding + 1) * (step.decision.outcome == "hold" and step.decision.cause != WAITING)
        if holding and not held_for:
            held_for = step.decision.cause.kind
        if holding > RATE or (contract.tick % 10 == 0 and contract.time > 3 and world.succeeded):
            break
    return Result(world.succeeded, held_for)
