"""The demonstrations as a graph. A node is a short run of frames. Joints are in degrees throughout this package."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from safety_gate.guidance.network import Rows
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode
from safety_gate.world_model import GRIPPER_WEIGHT

STRIDE = 1 / 6  # seconds that a node lasts, and between two checks
BESIDE = 12  # edges to other demonstrations of the same task
ACROSS = 2  # edges to other tasks
PHASE_DEGREES = 150.0  # what a whole task's difference in phase counts for, when neighbours are chosen
IDLE = 0.15  # of phase that goes by time, so that a pause has an order too; the rest goes by distance covered


@dataclass(frozen=True)
class Graph:
    """F frames and N nodes, one demonstration after another."""

    states: Floats  # (F, J)
    actions: Floats  # (F, J)
    spans: Rows  # (N, 3): the first frame of the node's demonstration, its own first, the demonstration's last
    task: Rows  # (N,)
    phase: Floats  # (N,) from 0 to 1, never falling within a demonstration
    features: Floats  # (N, 3 J), see `describe`
    forward: Rows  # (N,) the next node; the last of a demonstration leads to itself
    beside: Rows  # (N, BESIDE) the most alike node in each of the nearest demonstrations of the same task
    across: Rows  # (N, ACROSS) likewise in other tasks, at the same phase. An edge with nowhere to go is a loop

    def frames(self, nodes: Rows, offsets: Rows) -> Rows:
        """(..., K) frames at (K,) or (..., K) offsets from the start of (...,) nodes, within their demonstrations."""
        return _frames(self.spans[nodes], offsets)

    @classmethod
    def of(cls, layout: Layout, episodes: Sequence[Episode], tasks: Sequence[str]) -> "Graph":
        stride, weights = layout.steps(STRIDE), importance(layout)
        states = np.concatenate([episode.states for episode in episodes]) / layout.degree
        actions = np.concatenate([episode.actions for episode in episodes]) / layout.degree
        bounds = np.cumsum([0, *(len(episode.states) for episode in episodes)])
        starts = [np.arange(bounds[at], bounds[at + 1], stride) for at in range(len(episodes))]
        run = np.repeat(np.arange(len(episodes)), [len(each) for each in starts])
        spans = np.stack([bounds[run], np.concatenate(starts), bounds[run + 1] - 1], axis=1)
        task = np.unique(tasks, return_inverse=True)[1][run]
        phase = np.concatenate([_phase(states[each] * weights) for each in starts])
        features = describe((states * weights)[_frames(spans, stride * np.array([-1, 1, 3]))])

        nodes = np.arange(len(run))
        points = np.column_stack([features, PHASE_DEGREES * phase])
        beside, across = np.tile(nodes[:, None], BESIDE), np.tile(nodes[:, None], ACROSS)
        for label in range(task.max() + 1):
            ours = nodes[task == label]
            beside[ours] = _nearest(points, ours, run, BESIDE)
        if task.max():
            across = _nearest(points * np.append(np.ones(features.shape[1]), 10), nodes, task, ACROSS)
        # Neighbours agree on a phase, so that a sideways step is no step in time.
        for _ in range(3):
            phase = np.maximum.accumulate((phase + 2 * phase[beside].mean(axis=1)) / 3 + 2 * run) - 2 * run
        phase = ((phase - phase.min()) / (np.ptp(phase) + 1e-9)).round(6)
        forward = nodes + (spans[:, 1] + stride <= spans[:, 2])
        return cls(states, actions, spans, task, phase, features, forward, beside, across)


def importance(layout: Layout) -> Floats:
    """(J,) how much each joint counts in a distance."""
    return np.where(layout.grippers, GRIPPER_WEIGHT, 1.0)


def describe(poses: Floats) -> Floats:
    """(N, 3 J): where a node ends, and the motion into and out of there, from (N, 3, J) poses before, at and after."""
    before, end, after = poses.transpose(1, 0, 2)
    return np.hstack([end, end - before, after - end])


def _frames(spans: Rows, offsets: Rows) -> Rows:
    frames: Rows = np.minimum(np.maximum(spans[..., 1:2] + offsets, spans[..., :1]), spans[..., 2:])
    return frames


def _phase(poses: Floats) -> Floats:
    travel = np.append(0, np.linalg.norm(np.diff(poses, axis=0), axis=1).cumsum())
    phase: Floats = (1 - IDLE) * travel / (travel[-1] + 1e-9) + IDLE * np.linspace(0, 1, len(poses))
    return phase


def _nearest(points: Floats, nodes: Rows, group: Rows, count: int) -> Rows:
    """For each of `nodes`, the nearest of them in each of `count` other groups. If fewer are near, those repeat."""
    from scipy.spatial import KDTree

    reach = min(len(nodes), 8 * BESIDE)
    near = nodes[KDTree(points[nodes]).query(points[nodes], range(1, reach + 1), eps=0.5)[1]]
    order = group[near].argsort(axis=1, kind="stable")
    groups = np.take_along_axis(group[near], order, axis=1)
    wanted = np.empty(near.shape, bool)
    np.put_along_axis(wanted, order, (np.diff(groups, axis=1, prepend=-1) != 0) & (groups != group[nodes, None]), 1)
    found = wanted.sum(axis=1, keepdims=True)
    columns = np.take_along_axis((~wanted).argsort(axis=1, kind="stable"), np.arange(count) % found.clip(1), axis=1)
    return np.where(found > 0, np.take_along_axis(near, columns, axis=1), nodes[:, None])
