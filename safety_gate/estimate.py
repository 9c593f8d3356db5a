"""The payload of an estimated channel: what an estimator believes, rather than what a sensor read.

Everything past `values` is optional, and takes no byte on the wire unless it is set. A covariance is the n x n matrix
of its values, row by row.
"""

import math
from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np

Numbers = tuple[float, ...]
Vector = tuple[float, float, float]
Observability = Literal["observable", "partial", "unobservable"]
Quantity = Literal["point", "velocity", "force", "wrench"]

# What each unit measures, and the factor that takes each of its values to SI. A wrench is a force, then a moment.
UNITS: dict[str, tuple[Quantity, Numbers]] = {
    "m": ("point", (1.0,) * 3),
    "mm": ("point", (1e-3,) * 3),
    "m/s": ("velocity", (1.0,) * 3),
    "mm/s": ("velocity", (1e-3,) * 3),
    "N": ("force", (1.0,) * 3),
    "N, N m": ("wrench", (1.0,) * 6),
    "N, N mm": ("wrench", (1.0,) * 3 + (1e-3,) * 3),
}
MAX_PARTS = 64  # hypotheses, readings and contacts together, since each is checked between two ticks
ROUNDING = 1e-6  # of numbers that passed through float32


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Frame(Part, frozen=True):
    """Axes and a reference point, as seen from the arm's base. What is left None is unknown, and is never guessed."""

    name: str
    origin: Vector | None = None  # metres
    rotation: tuple[float, float, float, float] | None = None  # a unit quaternion, w first
    convention: Literal["on_robot", "by_robot"] = "on_robot"  # which way a force counts


BASE = Frame("base", (0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0))


class Reading(Part, frozen=True):
    """What one source said, before any fusion."""

    source: str
    values: Numbers
    covariance: Numbers


class Miss(Part, frozen=True):
    """Negative evidence: `source` looked for a sign of a hypothesis, and saw none."""

    source: str
    detection: float  # the chance of a sign, were the hypothesis true; near 0 where the view is blocked
    false_alarm: float = 0.0  # and were it false


class Hypothesis(Part, frozen=True):
    weight: float  # before its misses are counted. What the weights lack of 1 is the chance that none is right.
    values: Numbers
    covariance: Numbers = ()
    readings: tuple[Reading, ...] = ()
    misses: tuple[Miss, ...] = ()
    track: str = ""
    lifecycle: Literal["new", "tracked", "occluded", "lost", "merged", "split"] = "tracked"


class Contact(Part, frozen=True):
    """In SI units and the estimate's frame, whatever the unit of its values."""

    position: Vector
    normal: Vector
    force: Vector = (0.0, 0.0, 0.0)
    moment: Vector = (0.0, 0.0, 0.0)  # about `position`
    mode: Literal["free", "touch", "sticking", "sliding", "rolling", "separating"] = "touch"
    extent: float = 0.0  # the radius of a patch
    slip: float = 0.0  # a probability
    confidence: float = 1.0
    track: str = ""


class Provenance(Part, frozen=True):
    sources: tuple[str, ...] = ()  # those that contributed, the primary one first
    correlations: tuple[tuple[str, str, float], ...] = ()  # of two sources' errors; a pair left out is independent
    estimator: str = ""
    calibration: str = ""  # its version
    quality: Literal["nominal", "degraded", "unknown"] = "unknown"  # of the calibration


class Estimate(Part, frozen=True):
    """An estimator that cannot tell says so in `problem`. It never sends a guess as a measurement."""

    values: Numbers = ()  # as many as the config's `size`; scorers get them as features
    data: bytes = b""  # for a payload with a packing of its own
    problem: str = ""  # why it is no evidence
    covariance: Numbers = ()
    hypotheses: tuple[Hypothesis, ...] = ()  # in any order; `values` is then the likeliest
    unit: str = ""
    frame: Frame | None = None
    observability: Observability = "observable"
    provenance: Provenance | None = None
    contacts: tuple[Contact, ...] = ()
    version: int = 1  # of this channel's meaning, which its estimator's author raises

    def defect(self) -> str:
        """Why this estimate is no evidence, whether or not its estimator admits it."""
        return self.problem or next(_defects(self), "")


def _defects(estimate: Estimate) -> Iterator[str]:
    """Only the first counts, so each check may rely on those before it."""
    size, hypotheses = len(estimate.values), estimate.hypotheses
    readings = [reading for each in hypotheses for reading in each.readings]
    if len(hypotheses) + len(readings) + len(estimate.contacts) > MAX_PARTS:
        yield f"it has more than {MAX_PARTS} hypotheses, readings and contacts."
    parts: list[Estimate | Hypothesis | Reading] = [estimate, *hypotheses, *readings]
    for part in parts:
        if not all(map(math.isfinite, part.values)):
            yield "its values are not finite."
        if len(part.values) != size:
            yield f"a hypothesis or reading has {len(part.values)} values, not {size}."
        if (part.covariance or isinstance(part, Reading)) and not _is_covariance(part.covariance, size):
            yield f"a covariance is not a symmetric, positive semi-definite {size} x {size} matrix."
    if not (all(each.weight >= 0 for each in hypotheses) and sum(each.weight for each in hypotheses) <= 1 + ROUNDING):
        yield "the weights of its hypotheses are negative, or add up to more than 1."
    if not all(0 <= miss.false_alarm <= miss.detection < 1 for each in hypotheses for miss in each.misses):
        yield "a miss does not have 0 <= false_alarm <= detection < 1."
    if estimate.unit in UNITS and size != len(UNITS[estimate.unit][1]):
        yield f"it has {size} values, and a quantity in {estimate.unit} has {len(UNITS[estimate.unit][1])}."
    if frame := estimate.frame:
        if not all(map(math.isfinite, frame.origin or ())):
            yield "its frame's origin is not finite."
        if frame.rotation and not abs(math.hypot(*frame.rotation) - 1) < 1e-3:
            yield "its frame's rotation is not a unit quaternion."
    if estimate.provenance and not all(a != b and -1 <= r <= 1 for a, b, r in estimate.provenance.correlations):
        yield "a correlation is not between two sources, and from -1 to 1."
    for contact in estimate.contacts:
        finite = all(map(math.isfinite, (*contact.position, *contact.force, *contact.moment, contact.extent)))
        chances = 0 <= contact.slip <= 1 and 0 <= contact.confidence <= 1
        if not (finite and chances and abs(math.hypot(*contact.normal) - 1) < 1e-3):
            yield "a contact needs finite numbers, a unit normal, and a slip and confidence from 0 to 1."


def _is_covariance(flat: Numbers, size: int) -> bool:
    if not size or len(flat) != size * size or not all(map(math.isfinite, flat)):
        return False
    largest = max(map(abs, flat)) or 1.0
    matrix = np.reshape(flat, (size, size)) / largest
    return bool(np.abs(matrix - matrix.T).max() <= ROUNDING and np.linalg.eigvalsh(matrix)[0] >= -ROUNDING)
