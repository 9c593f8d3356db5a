"""Follows what LeRobot records. It tells a robot nothing of its episodes, so this wraps three dataset methods."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partialmethod
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from contract_gateway.lerobot_plugin import evidence
from contract_gateway.lerobot_plugin.evidence import Frame
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import ACTION, STATE
from contract_gateway.recordings.names import spans
from safety_gate.decision import Cause
from safety_gate.errors import Refusal

LOOK_BACK = 120.0  # seconds: lerobot-rollout's highlight strategy adds frames long after they happened
FOREIGN = Cause("misaligned", "gate", "unknown", "the state and action are not from one step of the gateway.")

log = logging.getLogger(__name__)


class Recording:
    """From construction until `close`. `pause` is called as an episode is saved or discarded, which takes a while."""

    def __init__(self, rate: float, pause: Callable[[], None]) -> None:
        self.steps: deque[Frame] = deque(maxlen=round(LOOK_BACK * rate))
        self.episode: list[Frame] = []
        self._rate, self._pause = rate, pause
        self._root: Path | None = None
        hooks = {"add_frame": self._add, "save_episode": self._save, "clear_episode_buffer": self._discard}
        self._originals = {name: vars(LeRobotDataset)[name] for name in hooks}
        for name, hook in hooks.items():
            setattr(LeRobotDataset, name, partialmethod(lambda *a, hook, **k: hook(*a, **k), hook=hook))

    def close(self) -> None:
        """Check the stored dataset against what the gateway saw and applied."""
        for name, original in self._originals.items():
            setattr(LeRobotDataset, name, original)
        if self._root is None:
            return
        try:
            marked = evidence.marked_episodes(Dataset(self._root))
        except Refusal as refusal:
            log.warning("Cannot verify the recording yet. `contract-gateway inspect` does it later. %s", refusal)
            return
        if marked:
            log.warning("Marked episodes: %s. `contract-gateway inspect %s` says why.", spans(marked), self._root)
        else:
            log.info("Verified: frames, states and actions are aligned, and no episode is marked.")

    def _add(self, dataset: Any, frame: dict[str, Any]) -> None:
        if abs(dataset.fps - self._rate) > 0.01 * self._rate:
            raise Refusal(
                f"The gateway runs at {self._rate:g} Hz, not {dataset.fps}. Pass --dataset.fps={self._rate:g}."
            )
        step = self._step_of(frame)
        # lerobot-rollout would store the action that was asked for.
        self._originals["add_frame"](dataset, frame | {ACTION: np.array(step.action, np.float32)})
        self.episode.append(step)

    def _step_of(self, frame: dict[str, Any]) -> Frame:
        def equal(stored: Any, values: object) -> bool:
            return np.array_equal(stored, np.array(values, np.float32), equal_nan=True)

        state, action = frame[STATE], frame[ACTION]
        for step in reversed(self.steps):
            if equal(state, step.state) and (equal(action, step.action) or equal(action, step.proposed)):
                return step
        state, action = tuple(state.tolist()), tuple(action.tolist())
        return Frame(None, 0.0, {}, state, action, action, "hold", None, FOREIGN)

    def _save(self, dataset: Any, *arguments: Any, **options: Any) -> None:
        frames, self.episode = self.episode, []
        if frames:
            self._pause()
            index = dataset.meta.total_episodes
            # First, so that no episode is ever stored without its marks. A failed save's file is overwritten.
            evidence.write_frames(dataset.root, index, frames)
            self._root = dataset.root
            for mark in evidence.marks_of(frames, self._rate):
                log.warning("Episode %d is kept and marked, %s", index, mark)
        self._originals["save_episode"](dataset, *arguments, **options)

    def _discard(self, dataset: Any, *arguments: Any, **options: Any) -> None:
        self.episode = []
        self._pause()
        self._originals["clear_episode_buffer"](dataset, *arguments, **options)
