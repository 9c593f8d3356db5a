"""What can go wrong with an estimated channel, for the audit and for a training loop.

Each function returns a new slot that holds only what a live contract would, so a policy cannot tell which one ran.
Trust is not stored: derive it afterwards.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from numpy.typing import ArrayLike

from safety_gate.estimate import Estimate
from safety_gate.events import Channel
from safety_gate.frames import flat


class Slot(NamedTuple):
    """One channel of one contract."""

    estimate: Estimate | None
    channel: Channel


def fresh(estimate: Estimate | None, rate: float = 30.0, camera: bool = False) -> Slot:
    return Slot(estimate, Channel(True, True, age=0.0, interval=1 / rate, health=1.0, camera=camera))


def mask(slot: Slot) -> Slot:
    """No payload this time. Changes availability, validity and age; the channel's health is as it was."""
    return Slot(None, Channel(health=slot.channel.health, camera=slot.channel.camera))


def missing(slot: Slot) -> Slot:
    """A lasting outage: as `mask`, with no health."""
    return Slot(None, Channel(camera=slot.channel.camera))


def stale(slot: Slot, seconds: float) -> Slot:
    """The same payload, still valid, and older. Changes age alone."""
    age = slot.channel.age
    return slot if age is None else Slot(slot.estimate, replace(slot.channel, age=age + seconds))


def latency(slot: Slot, seconds: float, velocity: ArrayLike = 0.0) -> Slot:
    """It arrives late. Changes age and latency, and the values lag if what they measure has a `velocity`."""
    estimate, channel = stale(bias(slot, np.multiply(velocity, -seconds)), seconds)
    return Slot(estimate, replace(channel, latency=channel.latency + seconds))


def bias(slot: Slot, offset: ArrayLike) -> Slot:
    """Every value is off by `offset`, in the estimate's unit, and nothing says so."""
    if slot.estimate is None:
        return slot

    def shifted(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(flat(np.add(values, offset)))

    hypotheses = tuple(
        replace(h, values=shifted(h.values), readings=tuple(replace(r, values=shifted(r.values)) for r in h.readings))
        for h in slot.estimate.hypotheses
    )
    return Slot(replace(slot.estimate, values=shifted(slot.estimate.values), hypotheses=hypotheses), slot.channel)


def corruption(slot: Slot, scale: ArrayLike, random: Generator, noticed: bool = True) -> Slot:
    """Noise of this standard deviation in the values. If it is `noticed`, validity changes too."""
    noisy = bias(slot, np.multiply(scale, random.normal(size=len(slot.estimate.values)))) if slot.estimate else slot
    return invalid(noisy) if noticed else noisy


def invalid(slot: Slot) -> Slot:
    """The payload is there, and is no evidence. Changes validity alone."""
    return Slot(slot.estimate, replace(slot.channel, valid=False, reason="invalid", detail="it failed a check."))
