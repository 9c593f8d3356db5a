"""Looks, then makes the best certified grasp or abstains. Of the scene it reads only the ten bytes."""

import logging

import numpy as np

from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.grasping import motion
from contract_gateway.grasping.model_file import certifier_of
from contract_gateway.grasping.motion import RATE, UNITS
from contract_gateway.policies.base import Observation, Policy, PolicyUnavailable
from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.sim.arm import JOINTS
from safety_gate.layout import Floats
from safety_gate.outcome import grasp, packet
from safety_gate.outcome.certifier import CHANNEL

SAG = 0.012  # m that a loaded hand may hang below its command

log = logging.getLogger(__name__)


class GraspPolicy(Policy):
    """One grasp an episode. It ends holding the object above the table."""

    def __init__(self, gate: GateFile) -> None:
        self._model = certifier_of(gate).model
        schema = Schema(JOINTS, RATE, "degrees", estimates={CHANNEL: 0})
        self.declaration = Declaration("the grasp policy", "policy", schema, optional=(CHANNEL,))
        self._plan: Floats | None = None
        self._said = ""

    def reset(self) -> None:
        self._plan = None

    def act(self, observation: Observation) -> Floats:
        angles = UNITS.to_radians(observation.joints)
        if motion.looking(angles):
            self._plan = self._decide(observation)
            rows = motion.LOOK[None] if self._plan is None else self._plan
        elif self._plan is None:
            raise PolicyUnavailable("the arm is not where the grasp policy starts. Run `contract-gateway recover`")
        else:
            rows = _remaining(self._plan, angles)
        # A chunk is replaced halfway, so this one runs to its end unless the gate holds it.
        return UNITS.from_radians(np.pad(rows, ((0, len(rows) + RATE // 3), (0, 0)), "edge"))

    def _decide(self, observation: Observation) -> Floats | None:
        estimate = observation.estimates.get(CHANNEL)
        if estimate is None or len(estimate.data) != packet.BYTES:
            self._say("waiting for a belief")
            return None
        anchor, belief = packet.unpack(estimate.data, self._model.ranges)
        action, confidence = self._model.choose(belief)
        certified = self._model.state(confidence) == "safe"
        self._say("grasping" if certified else "abstaining", f": the best grasp has a confidence of {confidence:.3f}")
        return motion.plan(grasp.placed(anchor, action)) if certified else None

    def _say(self, what: str, why: str = "") -> None:
        if what != self._said:
            log.info("%s%s", what, why)
        self._said = what


def _remaining(plan: Floats, angles: Floats) -> Floats:
    """The plan from where the arm is. It passes each height twice, and the jaws tell which time this is."""
    bottom = motion.TRANSIT + motion.DESCENT
    if angles[5] > grasp.WIDE - grasp.OFF_JAW:
        first, last = 0, bottom
    elif grasp.hand(angles[None])[1][0] > grasp.CLEAR - SAG:
        return plan[-1:]
    else:
        first, last = bottom + motion.CLOSING, len(plan)
    return plan[first + np.abs(plan[first:last, :5] - angles[:5]).sum(axis=1).argmin() :]
