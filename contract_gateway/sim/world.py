"""The cube task: pick a cube from anywhere in a patch of the table, and leave it on a mat."""

import math

import mujoco
import numpy as np

from contract_gateway.sim.arm import JOINTS, RANGES
from contract_gateway.sim.rig import Rig
from safety_gate.kinematics import PAN
from safety_gate.layout import Floats

__all__ = ["CAMERAS", "JOINTS", "RANGES", "RATE", "TASK", "World"]

TASK = "Put the red cube on the green mat"
RATE = 30
CAMERAS = {"top": (160, 120), "wrist": (160, 120)}

CUBE = 0.025  # m, each side
PATCH = ((0.19, 0.02), (0.26, 0.12))  # opposite corners of where the cube starts
TWIST = 0.2  # rad, the most that the cube is turned from facing the arm
MAT = (0.21, -0.11)
MAT_REACH = 0.04  # from its centre to an edge
REST = np.array([0, -1.2, 0.95, 1.15, -1.52, 0.05])
REST_SPREAD = np.array([0.12, 0.08, 0.08, 0.08, 0.08, 0.05])

SCENE = f"""
<visual><headlight ambient="0.45 0.45 0.45" diffuse="0.2 0.2 0.2" specular="0 0 0"/></visual>
<default><default class="decor"><geom type="box" contype="0" conaffinity="0"/></default></default>
<worldbody>
  <light directional="true" dir="-0.3 0.2 -1" diffuse="0.45 0.45 0.45" specular="0 0 0" castshadow="false"/>
  <camera name="top" pos="0.46 0 0.36" xyaxes="0 1 0 -0.77 0 0.64" fovy="45"/>
  <geom name="table" type="plane" size="1 1 2" rgba="0.5 0.49 0.47 1"/>
  <geom class="decor" pos="{MAT[0]} {MAT[1]} 0" size="{MAT_REACH} {MAT_REACH} 0.0004" rgba="0.15 0.6 0.2 1"/>
  <geom class="decor" pos="0.14 0 0" size="0.002 0.5 0.0003" rgba="0.35 0.35 0.34 1"/>
  <geom class="decor" pos="0.31 0 0" size="0.002 0.5 0.0003" rgba="0.35 0.35 0.34 1"/>
  <body name="cube" pos="0.2 0 {CUBE / 2}">
    <freejoint name="cube"/>
    <geom type="box" size="{CUBE / 2} {CUBE / 2} {CUBE / 2}" mass="0.02" friction="0.5" rgba="0.85 0.1 0.1 1"/>
  </body>
  <body name="intruder" mocap="true" pos="0.3 0 0.02">
    <geom name="intruder" class="decor" size="0.035 0.09 0.02" euler="0 0 0.4" rgba="0.15 0.25 0.85 1" group="3"/>
  </body>
</worldbody>"""


class World(Rig):
    """The same seed and commands give the same run."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(SCENE, CAMERAS)
        self.reset(seed)

    def reset(self, seed: int) -> None:
        """Clear every fault, and draw the cube's place and the arm's start pose from `seed`."""
        random = np.random.default_rng(seed)
        self.restart(REST + REST_SPREAD * random.uniform(-1, 1, len(JOINTS)), seed)
        self.intrude(False)
        x, y = random.uniform(*PATCH)
        self.place_cube(x, y, random.uniform(-TWIST, TWIST))
        self.advance(0.3)  # the arm sags into place

    def place_cube(self, x: float, y: float, twist: float = 0) -> None:
        """Stand the cube on the table, turned by `twist` radians from facing the arm."""
        half = (math.atan2(y, x - PAN[0]) + twist) / 2
        cube = self.data.joint("cube")
        cube.qpos, cube.qvel = (x, y, CUBE / 2, math.cos(half), 0, 0, math.sin(half)), 0
        mujoco.mj_forward(self.model, self.data)

    @property
    def cube(self) -> Floats:
        """(3,) its centre, in metres."""
        return np.array(self.data.joint("cube").qpos[:3])

    @property
    def succeeded(self) -> bool:
        """The cube rests with its centre on the mat, and the arm has let go of it."""
        on_mat = np.abs(self.cube[:2] - MAT).max() < MAT_REACH and self.cube[2] < 0.6 * CUBE
        still = np.abs(self.data.joint("cube").qvel[:3]).max() < 0.01
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        touching = set(pairs[(pairs == self.model.body("cube").id).any(axis=1)].flat)
        return bool(on_mat and still and touching == {0, self.model.body("cube").id})

    def intrude(self, on: bool = True) -> None:
        """Show a blue box on the table that no demonstration has. Nothing collides with it."""
        self.model.geom("intruder").group = 0 if on else 3
