"""The simulated hardware in any scene: servos, encoders and cameras, and what can go wrong with them."""

import math
from collections.abc import Collection, Mapping
from typing import cast

import cv2
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.contract.declaration import Size
from contract_gateway.sim.arm import HIGH, JOINTS, LOW, TICK, model_xml
from contract_gateway.sim.renderer import Renderer
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Pixels

ARM = slice(len(JOINTS))
GRAIN = 3  # levels of sensor noise, so that a live camera never repeats a picture


class Rig:
    """The arm among `scene` (see `arm.model_xml`). `cameras` names those in use: `wrist` and the scene's own."""

    def __init__(self, scene: str, cameras: Mapping[str, Size], tool: str = "") -> None:
        self.cameras = cameras
        self._renderer: Renderer | None = None
        largest = max((3 * width * height for width, height in cameras.values()), default=0)
        self._grain = np.random.default_rng(0).integers(0, GRAIN, 2 * largest, np.uint8)
        self.rebuild(scene, tool)

    def rebuild(self, scene: str, tool: str = "") -> None:
        """Another scene, with the same planes and no textures or meshes of its own, since the renderer is kept."""
        self.model = mujoco.MjModel.from_xml_string(model_xml(scene, tool))
        self.data = mujoco.MjData(self.model)
        self._aims = self.model.cam_quat.copy()
        if self._renderer:
            self._renderer.model = self.model
        self.restart(np.zeros(len(JOINTS)), 0)

    def restart(self, pose: Floats, seed: int) -> None:
        """The scene as built and free of faults, with the arm at `pose` and commanded to stay there."""
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[ARM] = self.data.ctrl[:] = self.data.act[:] = pose
        self.model.cam_quat[:] = self._aims
        self._random = np.random.default_rng(seed)
        self._brightness = 1.0
        self._owed = 0.0
        self.torque(True)
        mujoco.mj_forward(self.model, self.data)

    @property
    def positions(self) -> Floats:
        """(6,) radians, in whole encoder ticks."""
        return cast(Floats, np.rint(self.data.qpos[ARM] / TICK) * TICK)

    def command(self, radians: ArrayLike) -> None:
        """(6,) targets, kept until the next. Like a servo, a joint goes no farther than its range."""
        targets = np.asarray(radians, float)
        if targets.shape != LOW.shape or not np.isfinite(targets).all():
            raise Refusal(f"a command is {len(JOINTS)} finite angles, not {targets}")
        self.data.ctrl[:] = targets.clip(LOW, HIGH)

    def advance(self, seconds: float) -> None:
        """Let time pass. What is short of a whole physics step is carried to the next call."""
        if not 0 <= seconds < math.inf:
            raise Refusal(f"the simulator cannot advance by {seconds} s: give a finite time, zero or more")
        self._owed += seconds
        steps = round(self._owed / self.model.opt.timestep)
        if steps > 0:
            self._owed -= steps * self.model.opt.timestep
            mujoco.mj_step(self.model, self.data, steps)

    def render(self, camera: str) -> Pixels:
        """(height, width, 3) RGB."""
        _check("camera", camera, self.cameras)
        self._renderer = self._renderer or Renderer(self.model)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)
        picture = self._renderer.render(self.data, camera, self.cameras[camera])
        start = self._random.integers(picture.size)
        grain = self._grain[start : start + picture.size].reshape(picture.shape)
        return cast(Pixels, cv2.addWeighted(picture, self._brightness, grain, 1, 0))

    def torque(self, on: bool) -> None:
        """With torque off the arm falls."""
        limp = int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
        flags = self.model.opt.disableflags
        if on and flags & limp:
            self.data.act[:] = self.data.qpos[ARM]  # the servos start from where they fell
        self.model.opt.disableflags = flags & ~limp if on else flags | limp

    def jam(self, joint: str, on: bool = True) -> None:
        """Block a joint where it is. Its servo keeps pushing."""
        _check("joint", joint, JOINTS)
        block = self.model.equality(joint)
        block.data[0] = self.data.joint(joint).qpos[0]
        self.data.eq_active[block.id] = on

    def knock(self, camera: str, degrees: float = 15) -> None:
        """Turn a camera sideways from its proper aim. Zero puts it back."""
        _check("camera", camera, self.cameras)
        mount = self.model.camera(camera)
        half = math.radians(degrees) / 2
        mujoco.mju_mulQuat(mount.quat, self._aims[mount.id], np.array([math.cos(half), 0, math.sin(half), 0]))

    def dim(self, brightness: float = 0.3) -> None:
        """Scale the light that reaches every camera. One puts it back."""
        self._brightness = brightness

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None


def _check(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        raise Refusal(f"the simulator has no {kind} {name!r}: it has {', '.join(names)}")
