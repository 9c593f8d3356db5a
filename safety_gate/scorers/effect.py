"""Whether the arm does what it was sent.

A servo heads for some recent command, whatever its lag, gain or top speed. So rather than predict the state, which one
more frame of lag would spoil, this compares it with the span of the recent commands.
"""

from collections.abc import Sequence

import numpy as np

from safety_gate.layout import Floats, Layout, Mask
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode, Steps
from safety_gate.world_model import hand_guided, lag, recent

__all__ = ["Effect", "hand_guided", "squeezes"]

# The least, in degrees, that is worth a hold. Calibration widens each as far as the good runs need.
WRONG_WAY = 3.5  # backlash and a changing load move a joint by one or two
STALL = 5.0  # a loaded joint rests a few below its command
SQUEEZE = 8.0  # a closing gripper may have been touching its object from the start

SLACK = 0.1  # seconds, and at least two steps, by which a deployment may lag more than its recording
SHORTEST_SPAN = 0.2  # seconds; a simulated arm can be quicker than any real one
TRAVEL = 0.4  # seconds over which travel the wrong way adds up
CATCH_UP = 4.0  # a joint that would close its gap within this many spans is slow, not stalled
AT_REST = 1.0  # degrees within which a gripper is still, or at its command


def squeezes(layout: Layout, episodes: Sequence[Episode]) -> Mask:
    """(2, J): the grippers that close toward lower values, then those that close toward higher ones."""
    short = np.concatenate([episode.states - episode.actions for episode in episodes]) / layout.degree
    # Toward lower values, unless it clearly stays short of higher commands more often.
    upward = (short < -2 * AT_REST).mean(axis=0) > 0.05 + 2 * (short > 2 * AT_REST).mean(axis=0)
    return np.array([layout.grippers & ~upward, layout.grippers & upward])


class Effect(Compound):
    name = "effect"
    latches = True
    findings = (
        "{} moves away from its command; check its direction and calibration, and that nothing pushes it",
        "{} does not follow its command; check its cable and power, and that nothing blocks it",
    )

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self._span = int(arrays["span"].item())  # the arm answers to this many of the last commands
        self.history = self._span + layout.steps(TRAVEL)
        self.checks = np.arange(len(self.parts))  # load, and so play, differs from joint to joint
        # Everything below is worked out for a joint above its commands, then for its mirror image: 2 J columns.
        identity, degree = np.eye(len(layout.joints)), np.tile(layout.degree, 2)
        self._mirror = np.concatenate([identity, -identity], axis=1)
        self._rest = AT_REST * degree
        self._stops = arrays["stops"]
        self._squeezes = arrays["squeezes"].astype(bool)
        self._tolerances = np.concatenate([WRONG_WAY * degree, np.where(self._squeezes, SQUEEZE, STALL) * degree])

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays | None:
        if hand_guided(episodes):
            return None
        states = np.concatenate([episode.states for episode in episodes])
        span = max(lag(layout, episodes) + max(2, layout.steps(SLACK)), layout.steps(SHORTEST_SPAN))
        return {
            "span": np.array([span]),
            "stops": np.concatenate([states.min(axis=0), -states.max(axis=0)]),
            "squeezes": squeezes(layout, episodes).ravel().astype(np.uint8),
        }

    def measure(self, steps: Steps) -> Floats:
        count, span, joints = steps.count, self._span, len(self.layout.joints)
        states = recent(steps.states @ self._mirror, count, self.history)
        # Commands from before the history could have been anything, so they excuse anything.
        unknown = np.full((1, 2 * joints), np.inf)
        sent = recent(np.concatenate([unknown, steps.sent[:-1] @ self._mirror]), count, self.history - 1)
        highest = np.maximum.accumulate(sent)[span - 1 :]  # entry k: of the last span + k commands
        now = states[0]

        # How far it has risen above both an earlier state and every command that could have acted since.
        wrong_way = now - np.maximum(highest, states[1 : len(highest) + 1]).min(axis=0)

        # A command past the furthest demonstrated position may be past the end stop.
        gap = now - np.maximum(highest[0], self._stops)
        stall = gap - CATCH_UP * (states[: span + 1].max(axis=0) - now)
        # A gripper stops short on any object. It is stuck only if it was free and then never began to close.
        gripping = (np.maximum(states.max(axis=0) - now, now - highest[-1]) > self._rest) | np.isinf(highest[-1])
        stall[gripping & self._squeezes] = 0.0

        both = np.concatenate([wrong_way, stall], axis=1) / self._tolerances
        measures: Floats = both.reshape(count, 2, 2, joints).max(axis=2, initial=0.0).reshape(count, -1)
        return measures
