"""The simulated tower. Every block is a free body: whether the tower falls is up to contact, friction and gravity."""

import hashlib
from collections.abc import Mapping

import cv2
import mujoco
import numpy as np

from contract_gateway.evaluation.trial.records import Outcome
from contract_gateway.evaluation.trial.simulated import Stage
from contract_gateway.jenga.board import DICTIONARY
from contract_gateway.jenga.geometry import BOARD, HEIGHT, LENGTH, MARKER, MARKERS, ROD, WIDTH
from contract_gateway.jenga.scenarios import Tower, candidates
from contract_gateway.jenga.state import CAMERA, CHANNEL
from contract_gateway.jenga.vision import TowerReader
from contract_gateway.sim.arm import STIFFNESS, reach
from contract_gateway.sim.rig import ARM
from safety_gate.estimate import Estimate
from safety_gate.kinematics import PAN, ROLL_ZERO, TIP
from safety_gate.layout import Floats, Pixels

TASK = "Push the red block out of the tower"
RATE = 15
SECONDS = 4.0  # that a run may take; the expert needs under 3
SIZE, FIELD_OF_VIEW = (480, 360), 32.0  # degrees from top to bottom

ROLL, JAW = ROLL_ZERO - np.pi / 2, 0.0
STANDOFF = 0.025  # m from the rod's end to the tower, at the start
FALLEN = 0.6 * HEIGHT  # a block that ends this far below where it was built has fallen
SETTLE = 0.6  # s for which the tower must stand by itself
SINK = 1e-4  # m that MuJoCo's soft contacts take from each layer, and that the blocks make up for

# A flat blade, 14 mm by 4 mm: a round rod lets a side block swing out and twist the layers above.
_ROD = f'<geom name="rod" pos="{ROD - 0.06} 0 0" size="0.06 0.002 0.007" mass="0.005" rgba="0.75 0.75 0.78 1"/>'


REMEMBERED = 25_000  # ticks, of 4 kB each
_STATE = sum(
    int(getattr(mujoco.mjtState, f"mjSTATE_{part}")) for part in ("FULLPHYSICS", "WARMSTART", "CTRL", "EQ_ACTIVE")
)
_computed: dict[bytes, Floats] = {}


def _words(*values: float) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _markers() -> str:
    """As thin tiles: a few flat boxes draw faster than a texture does, and stay sharp."""
    cell, tiles = MARKER / 6, []

    def tile(x: float, y: float, half: float, level: int, grey: float) -> str:
        place, size = _words(x, y, level * 1e-4), _words(half, half, 1)
        return f'<geom class="decor" type="plane" pos="{place}" size="{size}" rgba="{_words(grey, grey, grey, 1)}"/>'

    for number, (x, y) in enumerate(MARKERS):
        tiles += [tile(x, y, 3 * cell, 2, 0.02)]
        for row, column in np.argwhere(cv2.aruco.generateImageMarker(DICTIONARY, number, 6)):
            tiles.append(tile(x + (column - 2.5) * cell, y - (row - 2.5) * cell, cell / 2, 3, 1))
    return "".join(tiles)


def _blocks(tower: Tower, random: np.random.Generator) -> str:
    bodies, places = [], tower.blocks() + BOARD
    places[tower.target[0] + 1 :, :, 2] += max(tower.excess, 0)
    for layer, slot in np.argwhere(tower.present):
        marked = (layer, slot) == tower.target
        excess, friction = (tower.excess, tower.friction) if marked else (0, random.uniform(0.35, 0.45))
        colour = (0.8, 0.08, 0.08) if marked else np.array([0.86, 0.68, 0.4]) * random.uniform(0.94, 1.04)
        turn = tower.twist + layer % 2 * np.pi / 2
        sticker = "1 0.1 1 1" if marked else ("0.1 0.3 1 1", "0.1 0.9 0.2 1")[layer % 2]
        bodies.append(
            f'<body name="{"target" if marked else f"block_{layer}_{slot}"}" euler="0 0 {turn}"'
            f' pos="{_words(*places[layer, slot] + (0, 0, excess / 2))}"><freejoint/>'
            f'<geom class="block" size="{_words(LENGTH / 2, WIDTH / 2 - 4e-4, (HEIGHT + SINK + excess) / 2)}"'
            f' friction="{friction}" priority="{int(marked)}" rgba="{_words(*colour, 1)}"/>'
            f'<geom class="sticker" rgba="{sticker}"/></body>'
        )
    return "".join(bodies)


def _scene(tower: Tower, random: np.random.Generator) -> str:
    return f"""
<option timestep="{1 / 150}" impratio="1" tolerance="1e-6"/>
<visual>
  <headlight ambient="0.35 0.35 0.35" diffuse="0 0 0" specular="0 0 0"/>
  <quality numquads="1" numslices="6" numstacks="2"/>
</visual>
<default>
  <default class="decor"><geom contype="0" conaffinity="0"/></default>
  <default class="sticker">
    <geom type="box" pos="{LENGTH / 2} 0 0" size="1e-4 0.007 0.004" mass="0" contype="0" conaffinity="0"/>
  </default>
  <default class="block"><geom type="box" density="620" solref="0.014 1" solimp="0.95 0.99 0.0005"/></default>
</default>
<worldbody>
  <light directional="true" dir="-0.7 -0.5 -0.5" diffuse="0.7 0.7 0.7" specular="0 0 0" castshadow="false"/>
  <geom name="table" type="plane" size="1.5 1.5 4" rgba="0.38 0.58 0.58 1"/>
  <geom class="block" pos="{_words(*BOARD - (0, 0, BOARD[2] / 2))}" size="0.125 0.125 {BOARD[2] / 2}" friction="0.6"
        rgba="0.65 1 1 1"/>
  <frame pos="{_words(*BOARD)}">
    <camera name="{CAMERA}" pos="0.29 0.29 0.29" xyaxes="-1 1 0 -0.46 -0.46 1" fovy="{FIELD_OF_VIEW}"/>
    {_markers()}
  </frame>
  {_blocks(tower, random)}
</worldbody>"""


class Scene(Stage):
    """The same seed, regime and commands give the same run. The tower has been seen to stand before the run starts."""

    def __init__(self, seed: int, regime: str = "loose") -> None:
        self._reader = TowerReader()
        for tower in candidates(regime, seed):
            self._build(tower, seed)
            built = self.data.xpos[self._others]
            self.advance(SETTLE / 2)
            settled = self.data.xpos[self._others]
            self.advance(SETTLE / 2)
            now = self.data.xpos[self._others]
            if np.abs(now - built).max() < 0.004 and np.abs(now - settled).max() < 3e-4:
                break

    def _build(self, tower: Tower, seed: int) -> None:
        random = np.random.default_rng([seed, 1])
        xml = _scene(tower, random)
        super().__init__(xml, {CAMERA: SIZE}, _ROD)
        self.tower = tower
        self._identity = hashlib.sha256(xml.encode()).digest()
        self._spare = mujoco.MjData(self.model)
        if tower.nudge:
            start = self.face() + np.array([tower.nudge - 0.001, random.uniform(-0.004, 0.004), HEIGHT])
        else:
            start = np.array([-LENGTH / 2 - STANDOFF - 0.015, 0, 3.5 * HEIGHT]) + random.uniform(-0.006, 0.006, 3)
        self.restart(self._pose(start), seed)
        self.data.ctrl[:] = self.data.act[:] = self.aim(start)
        self.dim(tower.brightness)
        self._others = [body for body in range(self.model.nbody) if self.model.body(body).name.startswith("block")]
        self._built = self.data.xpos[self._others, 2].copy()

    def advance(self, seconds: float) -> None:
        """The arms of a trial send the same commands until a veto, so whole ticks of physics are computed once."""
        state = np.empty(mujoco.mj_stateSize(self.model, _STATE))
        mujoco.mj_getState(self.model, self.data, state, _STATE)
        settings = np.array([seconds, self.model.opt.disableflags, self.model.geom_contype.sum()])
        key = hashlib.sha256(b"".join([self._identity, settings.data, self.model.eq_data.data, state.data])).digest()
        if key in _computed:
            mujoco.mj_setState(self.model, self.data, _computed[key], _STATE)
        else:
            super().advance(seconds)
            if seconds in (1 / RATE, SETTLE / 2, SETTLE) and len(_computed) < REMEMBERED:
                mujoco.mj_getState(self.model, self.data, state, _STATE)
                _computed[key] = state
        mujoco.mj_kinematics(self.model, self.data)

    def estimate(self, now: float, frames: Mapping[str, Pixels]) -> dict[str, Estimate]:
        """What the tower node would publish for these frames."""
        return {CHANNEL: self._reader.read(frames[CAMERA], now)}

    def face(self) -> Floats:
        """(3,) the middle of the target's near end as it was built, in the world frame."""
        twist = self.tower.twist
        place: Floats = self.tower.blocks()[self.tower.target]
        return np.asarray(place - LENGTH / 2 * np.array([np.cos(twist), np.sin(twist), 0]))

    def aim(self, point: Floats) -> Floats:
        """(6,) the command that brings the level rod's end to `point` in the world frame, once the arm has sagged."""
        self._spare.qpos[ARM] = pose = self._pose(point)
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(self.model, self._spare)
        mujoco.mj_rne(self.model, self._spare, 0, self._spare.qfrc_bias)
        return np.asarray(pose + self._spare.qfrc_bias[ARM] / STIFFNESS)

    def _pose(self, point: Floats) -> Floats:
        end = point + BOARD
        outward = np.array([end[0] - PAN[0], end[1], 0])
        return np.array([*reach(end - (ROD - TIP[0]) * outward / np.linalg.norm(outward), 0), ROLL, JAW])

    @property
    def lean(self) -> Floats:
        """(2,) radians toward +x and +y: as built, plus how far the blocks have shifted with height since."""
        built = self.model.body_pos[self._others]
        shear = np.polyfit(built[:, 2], (self.data.xpos[self._others] - built)[:, :2], 1)[0]
        return np.asarray(np.arctan(np.tan(self.tower.lean) + shear))

    @property
    def collapsed(self) -> bool:
        """Some block other than the target has dropped."""
        return bool((self._built - self.data.xpos[self._others, 2]).max() > FALLEN)

    @property
    def extracted(self) -> bool:
        """The target has dropped out of its layer."""
        return bool(self.face()[2] + BOARD[2] - self.data.body("target").xpos[2] > FALLEN)

    @property
    def succeeded(self) -> bool:
        return self.extracted and not self.collapsed

    @property
    def over(self) -> bool:
        return self.extracted or self.collapsed

    def finish(self) -> Outcome:
        """Takes the arm out of the physics and waits, so that a tower that only the rod holds up comes down."""
        self.model.geom_contype[self.model.geom_contype == 2] = 0
        self.model.body_contype[self.model.body_contype == 2] = 0
        self.advance(SETTLE)
        return "collapse" if self.collapsed else "success" if self.extracted else "unfinished"
