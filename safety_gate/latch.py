"""When a hold may end by itself, and when it waits for an operator."""

from collections import deque

from msgspec.structs import replace

from safety_gate.decision import Cause

RESUME_WITHIN = 10.0  # seconds; after that someone's hand may be there
FLAPS, FLAP_WINDOW = 6, 10.0  # this many separate holds within this many seconds latch


class Latch:
    def __init__(self) -> None:
        self.cause: Cause | None = None
        self._since: float | None = None  # when the present hold began to count
        self._moving = False
        self._flaps: deque[float] = deque(maxlen=FLAPS)

    def set(self, cause: Cause) -> None:
        """The first cause stays, since it is the one to put right."""
        self.cause = self.cause or cause

    def release(self) -> None:
        self.cause = None
        self.rest()

    def rest(self) -> None:
        self.pause()
        self._flaps.clear()

    def pause(self) -> None:
        """Someone chose this hold, so nobody is surprised when motion starts again."""
        self._since, self._moving = None, False

    def moved(self) -> None:
        self._since, self._moving = None, True

    def held(self, now: float, cause: Cause, fault: bool) -> None:
        """A step was held: for a `fault`, or only because there is nothing to run."""
        if cause.latches:
            self.set(cause)
        if self._since is None and (fault or self._moving):
            self._since = now
        if fault and self._moving:
            self._flaps.append(now)
            if len(self._flaps) == FLAPS and now - self._flaps[0] < FLAP_WINDOW:
                detail = f"{FLAPS} holds within {FLAP_WINDOW:.0f} s. The last: {cause.detail}"
                self.set(replace(cause, kind="flapping", detail=detail))
        self._moving = False
        self.expire(now, cause)

    def expire(self, now: float, cause: Cause) -> None:
        if self._since is not None and now - self._since > RESUME_WITHIN:
            self.set(replace(cause, detail=f"held for over {RESUME_WITHIN:.0f} s. {cause.detail}"))
