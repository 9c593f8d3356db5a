"""A second frozen policy for the guidance trials: a network cloned from the demonstrations."""

from pathlib import Path

import numpy as np

from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.images import thumbnail
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.likeness import HUES, colour_places
from contract_gateway.recordings.dataset import Dataset
from safety_gate.guidance.network import Network
from safety_gate.layout import Floats
from safety_gate.world_model import recent

CHUNK = 24
HISTORY = 10  # ticks: its motion over these tells a pause's start from its end
COPIES = 10  # of each frame, with noise on the joints and the colours' places
NOISE = 1.5
UNIT = 20.0  # degrees
STEPS = 10_000


class ClonePolicy(Policy):
    """From the joints, their recent motion and where each hue lies in each camera, to a chunk of absolute targets."""

    def __init__(self, path: Path) -> None:
        dataset, random = Dataset(path), np.random.default_rng(0)
        self._cameras = tuple(dataset.schema.cameras)
        self.declaration = Declaration(
            "clone", "policy", dataset.schema, statistics=dataset.statistics, history=HISTORY
        )
        seen, chunks = [], []
        for episode in (dataset.episode(index, self._cameras) for index in dataset.indices):
            count = len(episode.states)
            seen.append(self._inputs(recent(episode.states, count, HISTORY - 1), episode.views))
            chunks.append(episode.actions.take(np.arange(count)[:, None] + np.arange(CHUNK), axis=0, mode="clip"))
        inputs, targets = np.tile(np.concatenate(seen), (COPIES, 1)), np.concatenate(chunks)
        self._mean = targets.mean(axis=0)
        wanted = ((targets - self._mean) / UNIT).reshape(len(targets), -1)
        inputs += NOISE * random.normal(size=inputs.shape) * random.random((len(inputs), 1))

        def slope(outputs: Floats, rows: Floats) -> Floats:
            return (outputs - wanted[rows % len(wanted)]).clip(-0.02, 0.02)  # nearly the absolute error, as in ACT

        self._network = Network.fit(inputs, (128, 128, wanted.shape[1]), slope, STEPS, random)

    def act(self, observation: Observation) -> Floats:
        poses = np.array([each.joints for each in (*observation.earlier, observation)])[::-1, None]
        views = {name: thumbnail(observation.frames[name])[None] for name in self._cameras}
        return self._mean + UNIT * self._network(self._inputs(poses, views)).reshape(self._mean.shape)

    def _inputs(self, poses: Floats, views: dict) -> Floats:
        """From (HISTORY, T, J) poses, the newest first."""
        places = [colour_places(views[name])[:, : 2 * HUES] for name in self._cameras]
        return np.hstack([poses[0], poses[0] - poses[HISTORY // 3], poses[0] - poses[-1], *places])
