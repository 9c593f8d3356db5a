"""The ten bytes. Three say where the object is, and each of the others is one coordinate of the belief."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safety_gate.errors import Refusal
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import AREA

BYTES, ANCHOR_BYTES = 10, 3
WIDTH = BYTES - ANCHOR_BYTES
MEAN_LEVELS, SPREAD_LEVELS = 64, 4  # six bits and two

Singles = NDArray[np.float32]

_ANCHORS = np.column_stack([AREA, [-math.pi / 2, math.pi / 2]])


@dataclass(frozen=True)
class Belief:
    """A diagonal Gaussian. Both arrays are (..., width)."""

    mean: Singles
    log_spread: Singles  # of the standard deviation

    def __getitem__(self, scene: int) -> "Belief":
        return Belief(self.mean[scene], self.log_spread[scene])


def pack_belief(belief: Belief, ranges: Singles) -> bytes:
    """`ranges` is (2, 2, width): the lowest and highest mean, then log spread. Values past them are clipped."""
    mean, spread = _level(belief.mean, ranges[0], MEAN_LEVELS), _level(belief.log_spread, ranges[1], SPREAD_LEVELS)
    return (mean * SPREAD_LEVELS + spread).tobytes()


def unpack_belief(data: bytes, ranges: Singles) -> Belief:
    mean, spread = np.divmod(np.frombuffer(data, np.uint8), SPREAD_LEVELS)
    values = _value(mean, ranges[0], MEAN_LEVELS), _value(spread, ranges[1], SPREAD_LEVELS)
    return Belief(*(each.astype(np.float32) for each in values))


def pack(anchor: Floats, belief: Belief, ranges: Singles) -> bytes:
    return _level(anchor, _ANCHORS, 256).tobytes() + pack_belief(belief, ranges)


def unpack(packet: bytes, ranges: Singles) -> tuple[Floats, Belief]:
    if len(packet) != BYTES:
        raise Refusal(f"a belief is {BYTES} bytes, not {len(packet)}")
    anchor = _value(np.frombuffer(packet[:ANCHOR_BYTES], np.uint8), _ANCHORS, 256)
    return anchor, unpack_belief(packet[ANCHOR_BYTES:], ranges)


def snap(anchor: Floats) -> Floats:
    """The nearest (3,) anchor that a packet can hold. Observing from there makes its rounding lose nothing."""
    return _value(_level(anchor, _ANCHORS, 256), _ANCHORS, 256)


def _level(values: Floats | Singles, ends: Floats | Singles, levels: int) -> NDArray[np.uint8]:
    share = (values - ends[0]) / np.maximum(ends[1] - ends[0], 1e-9)
    return np.asarray((share * levels).clip(0, levels - 1), np.uint8)


def _value(level: NDArray[np.uint8], ends: Floats | Singles, levels: int) -> Floats:
    return np.asarray(ends[0] + (level + 0.5) / levels * (ends[1] - ends[0]), np.float64)
