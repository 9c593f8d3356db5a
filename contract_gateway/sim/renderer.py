"""Headless pictures of a MuJoCo model."""

import os
import sys
from importlib import import_module

import mujoco
import numpy as np

from contract_gateway.contract.declaration import Size
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels


class Renderer:
    """Use it from the thread that made it. It draws with EGL unless MUJOCO_GL names another backend."""

    def __init__(self, model: mujoco.MjModel) -> None:
        os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's threads cost more than they save on small pictures
        # Triton crashes if it is loaded after Mesa, since each has its own LLVM. Hidden, torch does without it.
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
        backend = os.environ.get("MUJOCO_GL") or "egl"
        try:
            self._gl = import_module(f"mujoco.{backend}").GLContext(
                model.vis.global_.offwidth, model.vis.global_.offheight
            )
            self._gl.make_current()
        except Exception as error:  # PyOpenGL reports a missing library as any of several types
            raise Refusal(
                f"the simulator's cameras cannot start {backend} ({error}). On Debian or Ubuntu, run "
                "`sudo apt install libegl1 libgl1 libgl1-mesa-dri`; or set MUJOCO_GL to osmesa or glfw"
            ) from error
        self.model = model
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + model.nsite + 100)
        self._option = mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def render(self, data: mujoco.MjData, camera: str, size: Size) -> Pixels:
        """(height, width, 3) RGB."""
        self._gl.make_current()
        self._camera.fixedcamid = self.model.camera(camera).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self.model, data, self._option, None, self._camera, everything, self._scene)
        viewport = mujoco.MjrRect(0, 0, *size)
        picture = np.empty((size[1], size[0], 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(picture, None, viewport, self._context)
        return picture[::-1]

    def close(self) -> None:
        self._gl.make_current()  # or the buffers freed would be another renderer's
        self._context.free()
        self._gl.free()
