"""The latest tick, judged against the age limits of whoever holds control."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from safety_gate import causes
from safety_gate.channels import channel_fault, default_max_age, first_fault
from safety_gate.decision import Cause
from safety_gate.estimate import Estimate
from safety_gate.events import JOINTS, Sensed
from safety_gate.layout import Floats, Layout, Pixels

Payload = TypeVar("Payload")


class Senses:
    def __init__(self, layout: Layout, max_age: Mapping[str, float]) -> None:
        self.tick = Sensed(-math.inf, {}, None)
        self.silence = max(0.1, 2.5 / layout.rate)  # seconds without a tick that are a hold
        self._layout = layout
        self._own = {name: max_age.get(name, default_max_age(name, layout.rate)) for name in (JOINTS, *layout.channels)}
        self._max_age = self._required = self._own | dict(max_age)

    def take(self, tick: Sensed, now: float) -> bool:
        """Keep a newer tick. Returns whether it starts an episode, as every new session does."""
        before, session = self.tick, tick.session
        if not before.time < tick.time <= now:
            return False
        self.tick = tick
        if session is None or session == before.session:
            return tick.episode != before.episode
        self._max_age = self._own | session.max_age
        self._required = {n: age for n, age in self._max_age.items() if n == JOINTS or n not in session.optional}
        return True

    def read(self, now: float) -> tuple[Floats | None, Cause | None]:
        """The joints if they are fresh and valid, and the first fault among the required channels."""
        tick, elapsed = self.tick, now - self.tick.time
        if not 0 <= elapsed < self.silence:
            return None, causes.silent(elapsed, self.silence)
        if fault := channel_fault(JOINTS, tick.channels.get(JOINTS), self._max_age[JOINTS], elapsed):
            return None, fault
        if (
            tick.joints is None
            or tick.joints.shape != (len(self._layout.joints),)
            or not np.isfinite(tick.joints).all()
        ):
            return None, causes.unreadable(JOINTS)
        absent = (n for n in self._layout.channels if n not in tick.views and n not in tick.estimates)
        unseen = (causes.unreadable(name) for name in absent if name in self._required)
        return tick.joints, first_fault(tick.channels, self._required, elapsed) or next(unseen, None)

    def views(self, now: float) -> dict[str, Pixels]:
        """The thumbnails that count as evidence."""
        return self._evidence(self._layout.cameras, self.tick.views, now)

    def estimates(self, now: float) -> dict[str, Estimate]:
        return self._evidence(self._layout.estimates, self.tick.estimates, now)

    def _evidence(self, names: Iterable[str], payloads: Mapping[str, Payload], now: float) -> dict[str, Payload]:
        tick = self.tick
        return {
            name: payloads[name]
            for name in names
            if name in payloads
            and not channel_fault(name, tick.channels.get(name), self._max_age[name], now - tick.time)
        }
