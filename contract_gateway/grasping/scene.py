"""One object on a table, four cameras, and what physics makes of a grasp."""

import math

import mujoco
import numpy as np

from contract_gateway.grasping import motion, sight
from contract_gateway.grasping.objects import Item, draw
from contract_gateway.sim.rig import Rig
from safety_gate.layout import Floats

LIFTED = 0.025  # m between the table and the object's lowest point, after a lift of 0.054
STILL = 0.001  # m of slip that count as none
SETTLE = 0.1  # s for the arm to sag into place

_FOVY = math.degrees(2 * math.atan(sight.FIELD / 2 / sight.DISTANCE))
_X, _Y = sight.CENTRE
_CAMERAS = f'<camera name="top" pos="{_X} {_Y} {sight.DISTANCE}" fovy="{_FOVY}"/>' + "".join(
    f'<camera name="{name}" pos="{_X + sight.DISTANCE * math.cos(b)} {_Y + sight.DISTANCE * math.sin(b)} 0.02" '
    f'xyaxes="{-math.sin(b)} {math.cos(b)} 0 0 0 1" fovy="{_FOVY}"/>'
    for name, b in sight.SIDES.items()
)


def scene_xml(item: Item) -> str:
    return f"""
<visual><headlight ambient="0.6 0.6 0.6" diffuse="0.3 0.3 0.3" specular="0 0 0"/></visual>
<worldbody>{_CAMERAS}<geom name="table" type="plane" size="1 1 2" rgba="0.5 0.5 0.5 1"/>{item.body()}</worldbody>"""


class GraspScene(Rig):
    def __init__(self, seed: int = 0) -> None:
        self.item = draw(np.random.default_rng(seed))
        super().__init__(scene_xml(self.item), dict.fromkeys(sight.VIEWS, sight.SIZE))
        self.reset()

    def show(self, item: Item) -> None:
        """Put another object on the table."""
        self.item = item
        self.rebuild(scene_xml(item))
        self.reset()

    def reset(self, pose: Floats = motion.LOOK) -> None:
        self.restart(pose, 0)
        self.advance(SETTLE)

    def attempt(self, grasp: Floats) -> Floats:
        """Success, margin and slip of the (3,) planar pose `grasp`, from the scene as it was first shown."""
        rows = motion.stroke(grasp)
        self.reset(rows[0])
        self._run(rows[: motion.GRIPPED])
        margin, before = self._margin(), self._in_hand()
        self._run(rows[motion.GRIPPED :])
        slip = float(np.linalg.norm(self._in_hand() - before))
        return np.array([self.succeeded, margin, slip * (slip > STILL)])

    @property
    def succeeded(self) -> bool:
        body, table = self.model.body("item"), self.model.geom("table").id
        parts = range(body.geomadr[0], body.geomadr[0] + body.geomnum[0])
        return all(mujoco.mj_geomDistance(self.model, self.data, table, part, 1, None) > LIFTED for part in parts)

    def _run(self, rows: Floats) -> None:
        steps = round(1 / motion.RATE / self.model.opt.timestep)
        for row in rows:
            self.data.ctrl[:] = row
            mujoco.mj_step(self.model, self.data, steps)

    def _margin(self) -> float:
        """From -1 to 1: the friction that the weaker jaw's force allows both to give, against the object's weight."""
        item, pressed, force = self.model.body("item").id, {"hand": 0.0, "jaw": 0.0}, np.zeros(6)
        for contact, pair in enumerate(self.model.geom_bodyid[self.data.contact.geom].tolist()):
            if item in pair and (other := self.model.body(sum(pair) - item).name) in pressed:
                mujoco.mj_contactForce(self.model, self.data, contact, force)
                pressed[other] += force[0]
        grip, weight = 2 * self.item.friction * min(pressed.values()), 9.81 * self.item.mass
        return (grip - weight) / (grip + weight)

    def _in_hand(self) -> Floats:
        hand = self.data.body("hand")
        return np.asarray((self.data.body("item").xipos - hand.xpos) @ hand.xmat.reshape(3, 3))
