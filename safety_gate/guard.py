"""The gate for a program that reads its own sensors: one observation in, one decision out."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from safety_gate.decision import Decision
from safety_gate.events import JOINTS, Channel, Event, Order, Ordered, Proposed, Sensed, Session
from safety_gate.gate import Gate
from safety_gate.layout import Pixels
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
            Proposed(_SESSION.id, self._number, now, np.array(action, np.float64, ndmin=2)),
            *self._orders,
        ]
        self._orders = []
        return self._gate.step(now, events)

    def order(self, order: Order) -> None:
        """Stop, reset or recover, from the next check on."""
        self._orders.append(Ordered(order))

    def new_episode(self) -> None:
        self._episode += 1
