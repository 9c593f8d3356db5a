"""Two red cubes. The one to pick has a yellow mark on its left face, which only the side camera can see."""

import math

import mujoco
import numpy as np

from contract_gateway.sim import world
from contract_gateway.sim.lookalike.cameras import CAMERAS, SIZE
from contract_gateway.sim.rig import Rig
from contract_gateway.sim.world import CUBE, JOINTS, PATCH, REST, REST_SPREAD, World
from safety_gate.kinematics import PAN
from safety_gate.layout import Floats

APART = 0.075  # m between the two, so that the open jaws clear the other
WORN = 0.05  # the share of scenes whose mark has come off
BODIES = ("cube", "twin")
BALL = 0.25  # of the way from the side camera to the cube that a ball hides

_SIDE = CAMERAS["side"]
_BALLS = "".join(
    f'<body name="{body}_ball" mocap="true"><geom class="decor" type="sphere" size="0.0062" rgba="0.15 0.25 0.85 1"/>'
    "</body>"
    for body in BODIES
)
_MARK = f'<geom name="mark" class="decor" pos="0 {CUBE / 2} 0" size="0.007 0.0003 0.007" mass="0" rgba="1 1 0 1"/>'
_SCENE = f"""{world.SCENE.replace('<freejoint name="cube"/>', '<freejoint name="cube"/>' + _MARK)}
<worldbody>
  <camera name="side" pos="{" ".join(map(str, _SIDE.position))}" fovy="{_SIDE.fovy}"
    quat="{" ".join(map(str, _SIDE.frame.rotation or ()))}"/>
  <body name="twin" pos="0.2 0.1 {CUBE / 2}">
    <freejoint name="twin"/>
    <geom type="box" size="{CUBE / 2} {CUBE / 2} {CUBE / 2}" mass="0.02" friction="0.5" rgba="0.85 0.1 0.1 1"/>
  </body>
  {_BALLS}
</worldbody>"""


class LookAlike(World):
    """A ball hides one cube from the side camera for good, or two hide both for a few seconds.

    In half of the scenes someone moves both cubes early on. `stall` is the span of seconds around that in which a
    closed-loop trial withholds vision.
    """

    def __init__(self, seed: int = 0) -> None:
        Rig.__init__(self, _SCENE, world.CAMERAS | {"side": SIZE})
        self.reset(seed)

    def reset(self, seed: int) -> None:
        random = np.random.default_rng([seed, 7])
        self.restart(REST + REST_SPREAD * random.uniform(-1, 1, len(JOINTS)), seed)
        self.intrude(False)
        self.model.geom("mark").group = 3 if random.random() < WORN else 0
        self._hidden: tuple[str, ...] = (BODIES, BODIES, BODIES[:1], BODIES[1:])[random.integers(4)]
        self._revealed = random.uniform(2, 3.5) if self._hidden == BODIES else math.inf
        start, stalls = random.uniform(0.2, 0.5), random.random() < 0.5
        self.stall = (start, start + random.uniform(2.5, 3.5)) if stalls else (math.inf, math.inf)
        self._moved, self._later = self.stall[0] + 0.3, _places(random)
        self.arrange(_places(random))
        Rig.advance(self, 0.3)  # the arm sags into place
        self.data.time = 0

    @property
    def places(self) -> Floats:
        """(2, 3) the centres of the cube and its look-alike."""
        return np.array([self.data.joint(body).qpos[:3] for body in BODIES])

    def arrange(self, places: Floats) -> None:
        """Stand the cube and its look-alike at these (2, 2 or 3) places, facing the arm."""
        for body, (x, y, *_) in zip(BODIES, places, strict=True):
            half, joint = math.atan2(y, x - PAN[0]) / 2, self.data.joint(body)
            joint.qpos, joint.qvel = (x, y, CUBE / 2, math.cos(half), 0, 0, math.sin(half)), 0
        self._cover()

    def advance(self, seconds: float) -> None:
        super().advance(seconds)
        if self.data.time >= self._moved:
            self._moved = math.inf
            self.arrange(self._later)
        if self.data.time >= self._revealed:
            self._hidden, self._revealed = (), math.inf
            self._cover()

    def _cover(self) -> None:
        for body, place in zip(BODIES, self.places, strict=True):
            between = _SIDE.position + BALL * (place - _SIDE.position)
            self.data.mocap_pos[self.model.body(f"{body}_ball").mocapid] = (
                between if body in self._hidden else (0, 0, -1)
            )
        mujoco.mj_forward(self.model, self.data)


def _places(random: np.random.Generator) -> Floats:
    while True:
        places = random.uniform(*PATCH, (2, 2))
        if math.dist(*places) >= APART:
            return places
