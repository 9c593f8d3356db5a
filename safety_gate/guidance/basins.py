"""A box around each node, along the axes in which the demonstrations differ there."""

from dataclasses import dataclass

import numpy as np

from safety_gate.guidance.graph import STRIDE, Graph
from safety_gate.guidance.network import Rows
from safety_gate.layout import Floats, Layout

THINNEST = 0.5  # degrees of spread along any axis
COVERED = 0.95  # the share of held-out checks that a basin holds


@dataclass(frozen=True)
class Basins:
    """Over the A joints that are no gripper."""

    axes: Floats  # (N, A, A) in columns, the thinnest first
    widths: Floats  # (N, A) from the centre to the boundary

    @classmethod
    def of(cls, layout: Layout, graph: Graph, radius: float) -> "Basins":
        """`radius` is in spreads. Being up to a node early or late counts as spread too."""
        stride, nodes = layout.steps(STRIDE), np.arange(len(graph.phase))
        offsets, poses = stride * np.array([-1, 0, 1]), graph.states[:, ~layout.grippers]
        around = poses[graph.frames(np.column_stack([nodes, graph.beside]), offsets)]
        around = around.reshape(len(nodes), -1, poses.shape[1])
        around -= around.mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(around.transpose(0, 2, 1) @ around / around.shape[1])
        return cls(axes, radius * np.sqrt(variances + THINNEST**2))

    def along(self, nodes: Rows, offsets: Floats) -> Floats:
        """(K, A) offsets from the centres of (K,) nodes, along their axes."""
        along: Floats = (offsets[:, None] @ self.axes[nodes])[:, 0]
        return along

    def excess(self, nodes: Rows, offsets: Floats) -> Floats:
        """(K, A) along each axis, how far those offsets are past the boundary: exactly zero inside."""
        return beyond(self.along(nodes, offsets), self.widths[nodes])

    def pull(self, nodes: Rows, offsets: Floats) -> Floats:
        """(K, A) the shortest move of the joints that brings each offset into its basin."""
        pull: Floats = -(self.axes[nodes] @ self.excess(nodes, offsets)[..., None])[..., 0]
        return pull


def beyond(values: Floats, widths: Floats) -> Floats:
    return values - np.minimum(np.maximum(values, -widths), widths)
