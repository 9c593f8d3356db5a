"""The belief channel's source, with no I/O: joint angles and pictures in, ten bytes out."""

import math
from collections.abc import Callable

from contract_gateway.grasping import motion, sight
from contract_gateway.grasping.looking import look
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Pixels
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import pack

LASTS = 10.0  # seconds for which a look stands once the arm has left: a grasp of 3, and some holds


class Sender:
    """A grasping hand hides and moves the object. So it looks while the arm is away, then repeats its last look."""

    def __init__(self, model: OutcomeModel) -> None:
        sight.check_model(model)
        self._model = model
        self._last, self._looked = Estimate(), -math.inf

    def estimate(self, now: float, angles: Floats, picture: Callable[[str], Pixels]) -> Estimate:
        """`picture` gives a camera's frame, or raises a Refusal that says why it has none."""
        if motion.looking(angles):
            try:
                self._last = self._look(picture)
            except Refusal as refusal:
                self._last = Estimate(problem=str(refusal))
            self._looked = now
        if now - self._looked > LASTS:
            return Estimate(problem=f"the arm has not been out of the way for {LASTS:.0f} s. Run `recover`.")
        return self._last

    def _look(self, picture: Callable[[str], Pixels]) -> Estimate:
        model, anchor = self._model, sight.locate(picture(sight.VIEWS[0]))
        if anchor is None:
            raise Refusal("no object is in reach of the top camera.")
        belief, _ = look(model, lambda at: sight.describe(sight.VIEWS[at], picture(sight.VIEWS[at]), anchor))
        return Estimate(data=pack(anchor, belief, model.ranges))
