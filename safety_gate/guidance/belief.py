"""A belief over the graph's nodes, which no transition carries backward."""

from dataclasses import dataclass

import numpy as np

from safety_gate.guidance.graph import ACROSS, BESIDE, Graph
from safety_gate.guidance.head import Head, likelihood
from safety_gate.guidance.network import Rows
from safety_gate.layout import Floats

HOPS = (0.25, 0.45, 0.12, 0.03)  # the chances of moving on by 0, 1, 2 and 3 nodes between two checks
SIDEWAYS, OTHER_TASK = 0.14, 0.01  # and of moving on in another demonstration
MIDWAY = 0.02  # the chance that a run starts anywhere but at the start
LATEST = 0.8  # in phase, at which one may. A task ends where it began, and an arm that waits there has not finished
KEPT = 512  # nodes carried from one check to the next
READ = 16  # nodes that a reading averages, at most
MODE = 0.05  # in phase: how wide one mode is


@dataclass(frozen=True)
class Belief:
    """Where the arm will be at the next check."""

    nodes: Rows
    mass: Floats
    strangeness: float  # the least misfit of any node at this check
    surprise: float  # how much better, in log likelihood, that node fitted than what was believed


class Filter:
    def __init__(self, graph: Graph, head: Head) -> None:
        self.graph, self.head = graph, head
        nodes, forward = np.arange(len(graph.phase)), graph.forward
        sideways = np.hstack([graph.beside, graph.across])[forward]
        sideways = np.where(graph.phase[sideways] < graph.phase[:, None], forward[:, None], sideways)
        self.edges = np.column_stack([nodes, forward, forward[forward], forward[forward[forward]], sideways])
        self._chances = np.array([*HOPS, *[SIDEWAYS / BESIDE] * BESIDE, *[OTHER_TASK / ACROSS] * ACROSS])
        starts = graph.spans[:, 0] == graph.spans[:, 1]
        prior = (1 - MIDWAY) * starts / starts.sum() + MIDWAY * (graph.phase < LATEST) / len(nodes)
        self._first = Belief(nodes, prior, 0.0, 0.0)

    def check(self, belief: Belief | None, window: Floats) -> Belief:
        """Weigh the last belief, if any, by a (T, J) window of joints, and push it one check ahead."""
        belief, misfits = belief or self._first, self.head.misfits(window)
        mass, least = belief.mass * likelihood(misfits[belief.nodes]), misfits.min(keepdims=True)
        kept, evidence = _largest(mass, KEPT), mass.sum()
        flows = (mass[kept] / evidence)[:, None] * self._chances
        pushed = np.bincount(self.edges[belief.nodes[kept]].ravel(), flows.ravel())
        nodes = np.flatnonzero(pushed > 1e-12)
        return Belief(nodes, pushed[nodes], float(least[0]), float(np.log(likelihood(least)[0] / evidence)))

    def mode(self, belief: Belief) -> tuple[Rows, Floats]:
        """The nodes around the strongest mode, and their mass. An average over two modes would be neither."""
        top = _largest(belief.mass, READ)
        nodes, mass = belief.nodes[top], belief.mass[top]
        phase, task = self.graph.phase[nodes], self.graph.task[nodes]
        together = (np.abs(phase[:, None] - phase) < MODE) & (task[:, None] == task)
        around = together[(together @ mass).argmax()]
        return nodes[around], mass[around]


def _largest(values: Floats, count: int) -> Rows:
    return values.argpartition(-count)[-count:] if len(values) > count else np.arange(len(values))
