"""The gate for a program that reads its own sensors: one observation in, one decision out."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from safety_gate.decision import Decision
from safety_gate.events import JOINTS, Channel, Event, Order, Ordered, Proposed, Sensed, Session
from safety_gate.gate import Gate
from safety_gate.layout import Floats, Pixels
from safety_gate.model import GateModel

_FRESH = Channel(available=True, valid=True, age=0.0, interval=0.0, health=1.0)
_SESSION = Session("local", "policy", {})


class Guard:
    """Trusts the caller that each observation is fresh. Stamp them with the gateway where that is in doubt."""

    def __init__(self, model: GateModel) -> None:
        self._gate = Gate(model)
        self._orders: list[Event] = []
        self._number = self._episode = 0

    def check(
        self, now: float, state: ArrayLike, action: ArrayLike, views: Mapping[str, Pixels] | None = None
    ) -> Decision:
        """Call at the model's rate with a (J,) action or a (K, J) chunk, and send `command` unless it is None."""
        views = views or {}
        channels = dict.fromkeys((JOINTS, *views), _FRESH)
        self._number += 1
        events = [
            Sensed(now, channels, np.array(state, np.float64), views, _SESSION, self._episode),
            Proposed(_SESSION.id, self._number, now, *_chunk(action)),
            *self._orders,
        ]
        self._orders = []
        return self._gate.step(now, events)

    def order(self, order: Order) -> None:
        """Stop, reset or recover, from the next check on."""
        self._orders.append(Ordered(order))

    def new_episode(self) -> None:
        self._episode += 1


def _chunk(action: ArrayLike) -> tuple[Floats, str]:
    """The rows, or why they are no numbers. numpy alone would take True for 1 and "5" for 5."""
    if not (isinstance(action, np.ndarray) and action.dtype.kind in "fiu"):
        for value in np.array(action, object).flat:
            if isinstance(value, bool) or not isinstance(value, Real):
                return np.empty((0, 0)), f"{value!r} is not a number"
    return np.array(action, np.float64, ndmin=2), ""
