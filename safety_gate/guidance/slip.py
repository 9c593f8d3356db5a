"""How far the arm stays from where its commands took it in the demonstrations.

A policy that gives absolute targets never makes up for a biased servo, and neither would a demonstration's own
actions. So a basin bounds this slip as well as the pose, and a target is turned into commands by taking it off.
"""

import numpy as np

from safety_gate.guidance.graph import Graph
from safety_gate.layout import Floats, Layout

TAPS = 0.33  # seconds of commands that decide where the arm is
LASTING = 1.0  # seconds over which the median is taken, so that a knock is not answered
NARROWEST = 0.3  # degrees of slip that are always let be
LARGEST = 8.0  # degrees that are made up for at most, since what keeps the arm back may be an obstacle
PRIOR = 100.0  # square degrees: the ridge on each coefficient


def fit_servos(layout: Layout, graph: Graph) -> Floats:
    """(J, causes): a ridge regression for each joint, of its lag and its sag."""
    nodes = np.flatnonzero(graph.spans[:, 1] - graph.spans[:, 0] >= layout.steps(TAPS))
    commands = graph.actions[graph.frames(nodes, np.arange(-layout.steps(TAPS), 0))]
    causes = _causes(commands).transpose(1, 0, 2)
    errors = (graph.states[graph.spans[nodes, 1]] - commands[:, -1]).T[..., None]
    ridge = np.diag([*[PRIOR] * (causes.shape[2] - 1), 1e-3])
    transposed = causes.transpose(0, 2, 1)
    return np.asarray(np.linalg.solve(transposed @ causes + ridge, transposed @ errors)[..., 0], float)


def slip(servos: Floats, commands: Floats, pose: Floats) -> Floats:
    """(J,) for the (TAPS, J) commands that came before `pose`, oldest first."""
    found: Floats = pose - commands[-1] - (_causes(commands) * servos).sum(axis=1)
    return found


def _causes(commands: Floats) -> Floats:
    """(..., J, causes): the joint's earlier commands against its last, every joint's last, and one."""
    *batch, taps, joints = commands.shape
    causes = np.ones((*batch, joints, taps + joints))
    causes[..., : taps - 1] = (commands[..., :-1, :] - commands[..., -1:, :]).swapaxes(-1, -2)
    causes[..., taps - 1 : -1] = commands[..., -1:, :]
    return causes
