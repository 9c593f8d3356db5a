"""What a scorer is fitted on, and what it is asked about."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from safety_gate.layout import Floats, Pixels


@dataclass(frozen=True)
class Episode:
    """One good run: `actions[t]` was commanded on seeing `states[t]` and `views[camera][t]`."""

    states: Floats  # (T, J)
    actions: Floats  # (T, J), absolute joint targets
    views: Mapping[str, Pixels] = field(default_factory=dict)  # (T, *THUMBNAIL) each
    # For a policy's run, by the step at which a chunk replaced another: (new rows, the old chunk's unused rows).
    seams: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)
    features: Mapping[str, Floats] = field(default_factory=dict)  # (T, size) values of each estimated channel

    def as_steps(self) -> "Steps":
        count = len(self.states)
        return Steps(self.states, self.actions, self.actions, count, self.views, None, self.seams, self.features)


@dataclass(slots=True)
class Steps:
    """Consecutive steps, oldest first, of which the last `count` are to be scored.

    Calibration passes a whole episode. The running gate passes one step to score, after as much history as it has:
    none at the start of an episode or after an interruption. A step's score never depends on a later row.
    """

    states: Floats  # (T, J) measured
    actions: Floats  # (T, J) proposed, before any clamp
    sent: Floats  # (T, J) what the arm was told after each state; the last row is not decided yet, so never read it
    count: int
    views: Mapping[str, Pixels]  # (count, *THUMBNAIL); a camera that is optional and out is absent
    ahead: Floats | None = None  # (K, J) the rest of a chunk that has just arrived; counts toward the last step's score
    seams: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)  # as in Episode, keyed 0..count-1
    features: Mapping[str, Floats] = field(default_factory=dict)  # (count, size); absent like a view
