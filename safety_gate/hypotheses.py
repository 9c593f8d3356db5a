"""How likely each of an estimate's hypotheses is, once what was looked for and not seen is counted."""

import math

import numpy as np
from msgspec.structs import replace

from safety_gate.estimate import Estimate, Hypothesis, Miss, Numbers
from safety_gate.frames import square


def log_ratio(miss: Miss) -> float:
    """log P(no sign | true) / P(no sign | false). A blocked view gives 0: it is no evidence either way."""
    return math.log1p(-miss.detection) - math.log1p(-miss.false_alarm)


def posterior(estimate: Estimate) -> list[Hypothesis]:
    """The hypotheses with their misses counted into their weights, likeliest first, whatever order they came in.

    The weights still lack of 1 the chance that none is right. An estimate without hypotheses is one of weight 1.
    """
    given = estimate.hypotheses or (Hypothesis(1.0, estimate.values, estimate.covariance),)
    weights = [each.weight * math.exp(math.fsum(map(log_ratio, each.misses))) for each in given]
    total = math.fsum(weights) + max(0.0, 1 - math.fsum(each.weight for each in given)) or 1.0
    counted = [replace(each, weight=weight / total, misses=()) for each, weight in zip(given, weights, strict=True)]
    return sorted(counted, key=lambda each: (-each.weight, each.values, each.covariance, each.track))


def spread(covariance: Numbers) -> float:
    """The standard deviation along the least certain direction. Without a covariance it is unknown, and so infinite."""
    return math.sqrt(max(0.0, np.linalg.eigvalsh(square(covariance))[-1])) if covariance else math.inf
