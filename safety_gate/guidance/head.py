"""The retrieval head: from the last half second of joints, which nodes look like the moment that comes next."""

import numpy as np

from safety_gate.guidance.graph import STRIDE, Graph, importance
from safety_gate.guidance.network import Network, Rows
from safety_gate.layout import Floats, Layout

LOOKS = (0.07, 1 / 6, 1 / 3, 0.5)  # seconds back at which the window is read
SAMPLES = 30_000
STEPS = 1500
UNIT = 10.0  # degrees, so that the network's outputs are about one
FINEST = 0.7  # degrees: the least spread that it may predict
SHARPNESS = 9.0  # its errors are correlated and heavy-tailed, so a likelihood falls only with this power of them


class Head:
    """A network predicts the next moment's features and their spread. A node's score is linear in its embedding."""

    def __init__(self, layout: Layout, graph: Graph, network: Network) -> None:
        self._network, self.weights, self._looks = network, importance(layout), looks(layout)
        self._centre = graph.features.mean(axis=0)
        centred = graph.features - self._centre
        self._embeddings = np.hstack([centred, centred**2]).T.astype(np.float32, order="C")

    def misfits(self, window: Floats) -> Floats:
        """(N,) each node's mean squared distance, in spreads, from what follows a (T, J) window, oldest first."""
        poses = window[self._looks - 1] * self.weights
        mean, spread = _prediction(poses[0], self._network(_inputs(poses)))
        mean, precision = mean - self._centre, 1 / (len(mean) * spread**2)
        query = np.concatenate([-2 * precision * mean, precision]).astype(np.float32)
        misfits: Floats = np.maximum(query @ self._embeddings + float(precision @ mean**2), 0)
        return misfits


def likelihood(misfits: Floats) -> Floats:
    likely: Floats = (1 + misfits.astype(float)) ** -SHARPNESS
    return likely


def looks(layout: Layout) -> Rows:
    """Offsets of the frames that the head reads, the present first."""
    return -np.array([0, *map(layout.steps, LOOKS)])


def fit_head(layout: Layout, graph: Graph, random: np.random.Generator) -> Network:
    """The answer to a window is a neighbour's node, never its own demonstration's, and stays so under drift."""
    offsets, stride = looks(layout), layout.steps(STRIDE)
    nodes = random.integers(len(graph.phase), size=SAMPLES)
    entering = random.random(SAMPLES) < 0.05
    nodes[entering] = random.choice(np.flatnonzero(graph.spans[:, 0] == graph.spans[:, 1]), entering.sum())
    paces = random.uniform(0.6, 1.3, (SAMPLES, 1)) * (random.random((SAMPLES, 1)) > 0.1)  # some stand, as in a hold
    shifts = random.integers(-(stride // 2), stride // 2 + 1, (SAMPLES, 1))
    poses = graph.states[graph.frames(nodes, shifts + np.rint(paces * offsets).astype(int))]
    sizes = random.exponential(3.0, (SAMPLES, 1, 1)) * (entering * 4 + (random.random(SAMPLES) < 0.5))[:, None, None]
    growth = 1 + random.uniform(-1, 1, (SAMPLES, 1)) * offsets / offsets[-1]
    poses += sizes * growth[..., None] * random.normal(size=(SAMPLES, 1, len(layout.joints))) * ~layout.grippers
    poses *= importance(layout)
    answers = graph.features[graph.beside[nodes, random.integers(graph.beside.shape[1] // 2, size=SAMPLES)]]

    def slope(outputs: Floats, rows: Rows) -> Floats:
        """Of a Laplace distribution's negative log likelihood."""
        mean, spread = _prediction(poses[rows, 0], outputs)
        error = (mean - answers[rows]) / spread
        return np.hstack([np.sign(error) * UNIT / spread, (1 - np.abs(error)) * (1 - FINEST / spread)])

    return Network.fit(_inputs(poses), (64, 64, 2 * answers.shape[1]), slope, STEPS, random)


def _inputs(poses: Floats) -> Floats:
    inputs = poses - poses[..., :1, :]
    inputs[..., 0, :] = poses[..., 0, :]
    return inputs.reshape(*poses.shape[:-2], -1)


def _prediction(pose: Floats, outputs: Floats) -> tuple[Floats, Floats]:
    half = outputs.shape[-1] // 2
    mean = UNIT * outputs[..., :half]
    mean[..., : pose.shape[-1]] += pose
    return mean, FINEST + UNIT * np.exp(np.minimum(outputs[..., half:], 5))
