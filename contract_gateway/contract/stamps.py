"""How old a sample already was when it arrived, from a header stamp that may come from any clock."""

import math

PLAUSIBLE = 60.0  # seconds: a stamp further back than this is from another epoch
DRIFT = 1e-3  # seconds a second that two clocks may drift apart, far above any crystal


class StampReader:
    """One per stream."""

    def __init__(self) -> None:
        self._stamp = -math.inf
        self._arrived = self._latency = 0.0
        self._best = math.inf  # the smallest arrival-minus-stamp so far: any more than this is delay

    def latency(self, stamp: float, now: float, wall: float) -> float:
        """`now` is the monotonic time of arrival, and `wall` the time then on the clock that stamps should use."""
        backwards = stamp < self._stamp
        offset = now - stamp
        self._best = offset if backwards else min(offset, self._best + DRIFT * (now - self._arrived))
        self._stamp, self._arrived = stamp, now
        if stamp <= 0:
            self._latency = 0.0
        elif not backwards:  # a step back tells nothing, and must not make old evidence fresh
            self._latency = max(offset - self._best, wall - stamp if wall - stamp <= PLAUSIBLE else 0.0)
        return self._latency
