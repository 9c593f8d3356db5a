"""Follows a run through the graph, and reads the stretch of demonstration that should come next."""

from dataclasses import dataclass

import numpy as np

from safety_gate.guidance import slip
from safety_gate.guidance.belief import Belief, Filter
from safety_gate.guidance.graph import STRIDE, Graph, importance
from safety_gate.guidance.head import Head, looks
from safety_gate.guidance.network import Network, Rows
from safety_gate.layout import Floats, Layout

SEGMENT = 1.0  # seconds
TIMING = 6.0  # degrees a second: among frames that match the arm equally, as in a pause, time decides


@dataclass(frozen=True)
class Moment:
    """All that is known at one tick. It never changes, so a late chunk is steered from its own tick."""

    poses: Floats  # (T, J) oldest first
    commands: Floats  # (T, J) each sent before a pose; the pose itself while there was none
    slips: Floats  # (T, J)
    belief: Belief
    age: int  # ticks since the last check


@dataclass(frozen=True)
class Segment:
    """The demonstrations around the belief's mode, averaged, from the frame that matches the arm."""

    states: Floats  # (K, J)
    actions: Floats  # (K, J)
    nodes: Rows  # (K,) along the strongest of them
    progress: float
    share: float  # of the belief


class Tracker:
    def __init__(self, layout: Layout, graph: Graph, head: Network, servos: Floats) -> None:
        self.filter = Filter(graph, Head(layout, graph, head))
        self._graph, self._servos, self._layout = graph, servos, layout
        self._degree, self._weights, self._stride = np.array(layout.degree), importance(layout), layout.steps(STRIDE)
        self._rows, self._shifts = np.arange(layout.steps(SEGMENT)), np.arange(-self._stride, self._stride + 1)
        self._tolls = (TIMING / layout.rate * self._shifts) ** 2

    def observe(self, last: Moment | None, joints: Floats, command: Floats | None) -> Moment:
        """The moment after `last`, from (J,) joints and the command that the arm last got, in the data's units."""
        pose, layout = joints / self._degree, self._layout
        if last is None:
            poses, commands = (np.tile(pose, (n, 1)) for n in (1 - looks(layout)[-1], layout.steps(slip.TAPS)))
            slips = np.zeros((layout.steps(slip.LASTING), len(pose)))
            return Moment(poses, commands, slips, self.filter.check(None, poses), 0)
        poses = _after(last.poses, pose)
        commands = _after(last.commands, pose if command is None else command / self._degree)
        slips = _after(last.slips, 0 * pose if command is None else slip.slip(self._servos, commands, pose))
        age = (last.age + 1) % self._stride
        return Moment(poses, commands, slips, last.belief if age else self.filter.check(last.belief, poses), age)

    def read(self, moment: Moment) -> Segment:
        graph = self._graph
        nodes, mass = self.filter.mode(moment.belief)
        shares, strongest = mass / mass.sum(), mass.argmax()
        # The belief is one check ahead, so the present lies before its nodes.
        offsets = moment.age - self._stride + self._shifts
        gaps = np.square((graph.states[graph.frames(nodes, offsets)] - moment.poses[-1]) * self._weights).sum(axis=2)
        frames = graph.frames(nodes, offsets[(gaps + self._tolls).argmin(axis=1), None] + self._rows)
        states, actions = (np.einsum("n,nkj->kj", shares, rows[frames]) for rows in (graph.states, graph.actions))
        along = nodes[strongest] + (frames[strongest] - graph.spans[nodes[strongest], 1]) // self._stride
        return Segment(states, actions, along, float(shares @ graph.phase[nodes]), float(mass.sum()))


def lasting_slip(moment: Moment) -> Floats:
    """(J,) the median."""
    median: Floats = np.sort(moment.slips, axis=0)[len(moment.slips) // 2]
    return median


def _after(rows: Floats, row: Floats) -> Floats:
    return np.concatenate([rows[1:], row[None]])
