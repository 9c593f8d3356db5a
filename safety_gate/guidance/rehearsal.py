"""Held-out demonstrations, spoiled in known ways: some need a correction, and some must be left alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from safety_gate.guidance.belief import Belief
from safety_gate.guidance.correction import Corrector
from safety_gate.guidance.graph import STRIDE, Graph
from safety_gate.guidance.tracker import SEGMENT, Moment, Tracker
from safety_gate.guidance.weight import Lesson
from safety_gate.layout import Floats, Layout

ROUNDS = 80  # of each kind
SPAN = 2.0  # seconds that one lasts
DRIFTS = (2.0, 25.0)  # degrees on each joint, at least and at most


@dataclass(frozen=True)
class Run:
    """A held-out demonstration in degrees, with the tracker's moment and the phase at each frame."""

    states: Floats
    actions: Floats
    moments: list[Moment]
    phase: Floats
    task: int


@dataclass(frozen=True)
class Spoiling:
    """Offsets from a run, each (T, J) or anything that broadcasts to that."""

    arm: Floats | float = 0.0
    policy: Floats | float = 0.0
    right: Floats | float = 0.0
    belief: Belief | None = None  # to start from instead


def follow(layout: Layout, tracker: Tracker, states: Floats, actions: Floats, last: Moment | None) -> list[Moment]:
    """The moments of (T, J) rows in degrees, after `last`."""
    moments = []
    for state, sent in zip(states * layout.degree, [actions[0], *actions[:-1]] * np.array(layout.degree), strict=True):
        moments.append(last := tracker.observe(last, state, sent))
    return moments


def held_out(layout: Layout, tracker: Tracker, graph: Graph, picks: Sequence[int]) -> list[Run]:
    """These demonstrations of `graph`, followed by a tracker that was fitted without them."""
    runs = []
    for first in np.unique(graph.spans[:, 0])[list(picks)]:
        nodes = np.flatnonzero(graph.spans[:, 0] == first)
        frames = np.arange(first, graph.spans[nodes[0], 2] + 1)
        states, actions = graph.states[frames], graph.actions[frames]
        phase = np.interp(frames, graph.spans[nodes, 1], graph.phase[nodes])
        runs.append(Run(states, actions, follow(layout, tracker, states, actions, None), phase, graph.task[nodes[0]]))
    return runs


def rehearse(
    layout: Layout, tracker: Tracker, corrector: Corrector, runs: Sequence[Run], random: np.random.Generator
) -> Iterator[Lesson]:
    for _ in range(ROUNDS):
        run, other = (runs[at] for at in random.choice(len(runs), 2, replace=False))
        start = int(random.integers(len(run.states))) * (random.random() > 0.25)
        for spoiling in _spoilings(layout, run, other, start, random):
            states, actions, right = (
                run.states + spoiling.arm,
                run.actions + spoiling.policy,
                run.actions + spoiling.right,
            )
            last = run.moments[start - 1] if start else None
            if spoiling.belief:
                last = replace(last or run.moments[0], belief=spoiling.belief)
            played = slice(start, start + layout.steps(SPAN))
            moments = follow(layout, tracker, states[played], actions[played], last)
            for at in range(0, len(moments), layout.steps(STRIDE) + 1):
                rows = slice(start + at, start + at + random.integers(1, 2 * layout.steps(SEGMENT)))
                if found := corrector.correct(moments[at], tracker.read(moments[at]), actions[rows]):
                    yield found, (right - actions)[rows][:, ~layout.grippers]


def _spoilings(layout: Layout, run: Run, other: Run, start: int, random: np.random.Generator) -> Iterator[Spoiling]:
    seconds = (np.arange(len(run.states))[:, None] - start) / layout.rate
    onset = (seconds / random.uniform(0.2, 1.0) + (start == 0)).clip(0, 1)
    direction = random.normal(size=len(layout.joints)) * ~layout.grippers
    drift = onset * direction * np.exp(random.uniform(*np.log(DRIFTS)))
    bias = (seconds * 5).clip(0, 1) * direction * random.uniform(0.5, 4)
    matching = np.interp(run.phase, other.phase, np.arange(len(other.phase))).round().astype(int)
    farther = onset * (run.states - other.states[matching]) * ~layout.grippers * random.uniform(0.3, 1.2)

    yield Spoiling()
    yield Spoiling(arm=drift, policy=drift)  # the policy has led the arm astray
    yield Spoiling(arm=bias, right=-bias)  # the servos are off
    yield Spoiling(arm=farther, policy=farther, right=farther)  # the scene has moved on past what was demonstrated
    yield Spoiling(belief=other.moments[random.integers(len(other.moments))].belief)  # the retrieval is wrong
