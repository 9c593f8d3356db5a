"""Ways for a policy to read an estimate without losing what it says. None of them changes the payload."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from numpy.typing import ArrayLike

from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate, Hypothesis, Provenance, Reading
from safety_gate.events import Channel
from safety_gate.frames import flat, square
from safety_gate.hypotheses import posterior
from safety_gate.layout import Floats

LEAST_TRUST = 1e-6


@dataclass(frozen=True)
class Modes:
    """The k likeliest hypotheses, and what became of the rest. Raw weights and `other` add up to 1."""

    kept: tuple[Hypothesis, ...]
    other: float | None  # the weight of all the others, and of none being right
    rest: Hypothesis | None  # the others as one Gaussian


def likeliest(estimate: Estimate) -> Hypothesis:
    return posterior(estimate)[0]


def mean(estimate: Estimate) -> Hypothesis:
    """One Gaussian with the mixture's mean and covariance. Between two objects, that is where neither is."""
    return _merged(posterior(estimate))


def sample(estimate: Estimate, random: Generator) -> Hypothesis | None:
    """A hypothesis drawn by weight. None stands for "none of these"."""
    hypotheses = posterior(estimate)
    index = int(np.searchsorted(np.cumsum([each.weight for each in hypotheses]), random.random(), "right"))
    return hypotheses[index] if index < len(hypotheses) else None


def top(
    estimate: Estimate,
    k: int,
    weights: Literal["conditional", "raw"] = "raw",
    residual: Literal["drop", "mass_only", "sufficient_stats"] = "mass_only",
) -> Modes:
    """`conditional` weights add up to 1 among those kept. `residual` says what is kept of the others."""
    if k < 1:
        raise Refusal(f"The top {k} hypotheses are none. Ask for at least 1.")
    hypotheses = posterior(estimate)
    kept, others = hypotheses[:k], [each for each in hypotheses[k:] if each.weight]
    mass = math.fsum(each.weight for each in kept)
    if weights == "conditional" and mass:
        kept = [replace(each, weight=each.weight / mass) for each in kept]
    rest = _merged(others) if others and residual == "sufficient_stats" else None
    return Modes(tuple(kept), None if residual == "drop" else max(0.0, 1 - mass), rest)


def trust(channel: Channel, half_life: float) -> float | None:
    """From LEAST_TRUST to 1: the channel's health, halved every `half_life` seconds of age. None: it is no evidence."""
    if channel.valid and not channel.available:
        raise Refusal("A channel cannot be valid without a payload. Mark it invalid too.")
    if not channel.valid or channel.age is None:
        return None
    return max(LEAST_TRUST, channel.health * math.pow(0.5, channel.age / half_life))


def inflate(hypothesis: Hypothesis, trusted: float) -> Hypothesis:
    """The covariance over the trust. The values are never scaled: an old position is no nearer the origin."""
    return replace(hypothesis, covariance=tuple(each / max(trusted, LEAST_TRUST) for each in hypothesis.covariance))


def propagate(hypothesis: Hypothesis, age: float, drift: ArrayLike, velocity: ArrayLike = 0.0) -> Hypothesis:
    """As it is `age` seconds later, at a `velocity` that is uncertain by `drift`, both for each value or for all."""
    wander = np.diag(np.square(np.broadcast_to(drift, len(hypothesis.values)) * age))
    covariance = flat(square(hypothesis.covariance) + wander) if hypothesis.covariance else ()
    return replace(hypothesis, values=flat(hypothesis.values + np.multiply(velocity, age)), covariance=covariance)


def source_mask(estimate: Estimate, sources: Sequence[str]) -> Floats:
    """1 for each of `sources` that contributed, to append to a network's input."""
    return np.array([source in (estimate.provenance or Provenance()).sources for source in sources], float)


def fuse(hypothesis: Hypothesis, provenance: Provenance | None) -> Hypothesis:
    """Its readings as one, by generalised least squares, so that errors which sources share are not counted twice."""
    readings = hypothesis.readings
    if not readings:
        return hypothesis
    size, sources = len(hypothesis.values), [reading.source for reading in readings]
    stated = {frozenset((a, b)): r for a, b, r in (provenance or Provenance()).correlations}
    # Two readings of one source share all of their error. Exactly 1 would let any difference cancel it.
    shared = np.array([[1.0 if a == b else stated.get(frozenset((a, b)), 0.0) for a in sources] for b in sources])
    shared = 0.99 * shared + 0.01 * np.eye(len(sources))
    if np.linalg.eigvalsh(shared)[0] <= 0:
        raise Refusal(f"No errors can have these correlations between {', '.join(sources)}. Correct the estimator's.")
    whiten = [_inverse_root(square(reading.covariance)) for reading in readings]
    design, seen = np.vstack(whiten), np.concatenate([w @ r.values for w, r in zip(whiten, readings, strict=True)])
    weighted = design.T @ np.kron(np.linalg.inv(shared), np.eye(size))
    covariance = np.linalg.inv(weighted @ design)
    return replace(hypothesis, values=flat(covariance @ weighted @ seen), covariance=flat(covariance))


def disagreements(readings: Sequence[Reading]) -> list[tuple[float, str, str]]:
    """Each pair's squared Mahalanobis distance, worst first. A faulty source is in all of the first pairs."""
    found = []
    for a, b in itertools.combinations(readings, 2):
        gap = _inverse_root(square(a.covariance) + square(b.covariance)) @ np.subtract(a.values, b.values)
        found.append((float(gap @ gap), a.source, b.source))
    return sorted(found, reverse=True)


def _inverse_root(covariance: Floats) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] or 1e-24)) @ axes.T)


def _merged(hypotheses: Sequence[Hypothesis]) -> Hypothesis:
    weights, values = np.array([each.weight for each in hypotheses]), np.array([each.values for each in hypotheses])
    shares = weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
    centre = shares @ values
    if not all(each.covariance for each in hypotheses):
        return Hypothesis(float(weights.sum()), flat(centre))
    within = np.tensordot(shares, [square(each.covariance) for each in hypotheses], 1)
    return Hypothesis(
        float(weights.sum()), flat(centre), flat(within + (values - centre).T * shares @ (values - centre))
    )
