"""Split-conformal sets over {success, failure}, and how they follow a shift."""

import math
from collections import deque

import numpy as np

from safety_gate.decision import State
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Mask

STEP = 0.01  # by which one outcome moves the working risk
WINDOW = 500  # recent scores that the feedback update keeps


def scores(confidence: Floats, success: Mask) -> Floats:
    """How wrong each confidence, from 0 to 1, turned out to be."""
    return np.where(success, 1 - confidence, confidence)


def check_support(count: int, risk: float) -> None:
    if not 0 < risk < 0.5:
        raise Refusal(f"The risk is {risk}. Give a share between 0 and 0.5, such as 0.05.")
    if _rank(count, risk) > count:
        fewest = math.ceil(1 / risk - 1 - 1e-9)
        raise Refusal(f"A risk of {risk:g} needs {fewest} scenes to calibrate on, not {count}. Add scenes or raise it.")


def quantile(seen: Floats, risk: float) -> float:
    """The score that a new scene exceeds with a chance of at most `risk`. With too few, 1: nothing is ruled out."""
    rank = _rank(len(seen), risk)
    return float(np.partition(seen, rank - 1)[rank - 1]) if rank <= len(seen) else 1.0


def state(confidence: float, limit: float) -> State:
    """{success} is safe and {failure} unsafe. Both, neither, or a confidence that is NaN, is unknown."""
    success, failure = 1 - confidence <= limit, confidence <= limit
    return "unknown" if success == failure else "safe" if success else "unsafe"


def follow(before: Floats, working: float, risk: float, new: Floats) -> tuple[Floats, float]:
    """The recent scores and the working risk after `new` scores, in order. Each miss lowers it, widening the sets."""
    recent = deque(before.tolist(), maxlen=max(WINDOW, math.ceil(10 / risk)))
    for score in new.tolist():
        missed = score > quantile(np.array(recent), working)
        working = min(max(working + STEP * (risk - missed), 0.001), 0.999)
        recent.append(score)
    return np.array(recent), working


def _rank(count: int, risk: float) -> int:
    return max(1, math.ceil((count + 1) * (1 - risk) - 1e-9))
