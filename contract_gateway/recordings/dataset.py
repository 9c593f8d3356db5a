"""Reading a LeRobot dataset, v2.0, v2.1 or v3.0, without LeRobot."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.contract.images import thumbnail
from contract_gateway.recordings import dataset_info, video
from contract_gateway.recordings.dataset_info import ACTION, CAMERA_PREFIX, ESTIMATE_PREFIX, INFO, STATE, Entry
from contract_gateway.recordings.dataset_tables import Tables
from contract_gateway.recordings.files import absence
from contract_gateway.recordings.names import spans
from safety_gate.errors import Refusal
from safety_gate.layout import THUMBNAIL, Pixels
from safety_gate.steps import Episode


class Dataset:
    """Opening reads only `meta/`. `notes` tells of what is in the dataset but not in `schema`."""

    def __init__(self, path: str | Path) -> None:
        self.root = dataset_info.find_root(path)
        info = dataset_info.read_info(self.root)
        joints, self._state_columns = dataset_info.match_joints(info)
        self._entries = dataset_info.read_entries(self.root, info)
        floats = {key: feature.width for key, feature in info.features.items() if feature.dtype.startswith("float")}
        estimated = {key: width for key, width in floats.items() if key.startswith(ESTIMATE_PREFIX) and width}
        self._tables = Tables(self.root, {key: info.features[key].width for key in (STATE, ACTION, *estimated)})
        self._keys: dict[str, str] = {}
        self.version = info.codebase_version
        self.indices = tuple(index for index, entry in self._entries.items() if entry.length)
        self.notes: list[str] = []
        if empty := [index for index, entry in self._entries.items() if not entry.length]:
            self.notes.append(f"Episodes {spans(empty)} have no frames.")
        cameras = {}
        for key, feature in info.features.items():
            if feature.dtype not in ("video", "image"):
                continue
            name = key.removeprefix(CAMERA_PREFIX).removeprefix("observation.")
            name = key if name in cameras else name
            if feature.is_depth or ("depth" in name.lower() and 3 not in feature.shape):
                self.notes.append(f"{name} is a depth camera, which the gate does not read.")
            elif feature.size is None:
                raise Refusal(f"{key} has shape {feature.shape}, which is no picture's. Correct {self.root / INFO}.")
            else:
                cameras[name], self._keys[name] = feature.size, key
        estimates = {key.removeprefix(ESTIMATE_PREFIX): width for key, width in estimated.items()}
        self.schema = Schema(joints, info.fps, None, cameras, estimates=estimates)

    def length(self, index: int) -> int:
        return self._entry(index).length

    def task(self, index: int) -> str:
        return self._entry(index).task

    def episode(self, index: int, cameras: Iterable[str] = ()) -> Episode:
        """States and actions in the order of `schema.joints`, as recorded (NaN too), and the cameras' thumbnails."""
        vectors = self._tables.vectors(index, self._entry(index))
        states = np.ascontiguousarray(vectors[STATE][:, self._state_columns])
        features = {name: vectors[ESTIMATE_PREFIX + name] for name in self.schema.estimates}
        picture: np.dtype[Any] = np.dtype((np.uint8, THUMBNAIL))
        views = {camera: np.fromiter(self.thumbnails(index, camera), picture, len(states)) for camera in cameras}
        return Episode(states, vectors[ACTION], views, features=features)

    def frames(self, index: int, camera: str) -> Iterator[Pixels]:
        """One (height, width, 3) RGB picture a step."""
        entry, key = self._entry(index), self._key(camera)
        return entry.clips[key].frames() if key in entry.clips else self._tables.pictures(index, entry, key)

    def views(self, index: int, camera: str) -> Iterator[tuple[Pixels, bool]]:
        """For each step, the thumbnail and whether any pixel of the full frame differs from the step before."""
        if clip := self._entry(index).clips.get(self._key(camera)):
            return clip.views()
        return video.mark_changes((thumbnail(frame), [frame]) for frame in self.frames(index, camera))

    def thumbnails(self, index: int, camera: str) -> Iterator[Pixels]:
        return (small for small, _ in self.views(index, camera))

    @cached_property
    def statistics(self) -> Statistics:
        """Of the finite states in all episodes. Taken from the rows, since stored figures outlive edits."""
        states = np.ma.masked_invalid(np.concatenate([self.episode(index).states for index in self.indices]))
        mean, std = (tuple(np.ma.filled(figure, np.nan).tolist()) for figure in (states.mean(0), states.std(0)))
        return Statistics(mean, std)

    def missing_videos(self) -> dict[str, list[int]]:
        """By camera, the episodes whose video is absent, empty or a Git LFS pointer. Complete cameras are left out."""
        missing = {}
        for camera in self._keys:
            files = self._videos(self.indices, camera)
            if indices := [index for path in files if absence(path) for index in files[path]]:
                missing[camera] = sorted(indices)
        return missing

    def require(self, indices: Iterable[int], cameras: Iterable[str]) -> None:
        """Refuse, before any long work, unless all these episodes exist with a video for each of these cameras."""
        indices, cameras = list(indices), list(cameras)
        self._require_episodes(indices)
        complaints, complete = [], []
        affected: set[int] = set()
        for camera in cameras:
            faults: dict[str, tuple[Path, list[int]]] = {}
            for path, episodes in self._videos(indices, camera).items():
                if reason := video.defect(path):
                    faults.setdefault(reason, (path, []))[1].extend(episodes)
                    affected.update(episodes)
            for reason, (path, episodes) in faults.items():
                example = path.relative_to(self.root)
                complaints.append(f"  {camera}: {reason} for episodes {spans(episodes)}, such as {example}")
            if not faults:
                complete.append(camera)
        if complaints:
            ways = [f"--cameras {','.join(complete)}"] if complete else []
            if whole := set(indices) - affected:
                ways.append(f"--episodes {spans(whole)}")
            way_on = f"Fetch them, or go on with {' or '.join([*ways, '--cameras none'])}."
            raise Refusal("\n".join([f"{self.root} lacks videos:", *complaints, way_on]))

    def _videos(self, indices: Iterable[int], camera: str) -> dict[Path, list[int]]:
        key = self._key(camera)
        files: dict[Path, list[int]] = {}
        for index in indices:
            if clip := self._entries[index].clips.get(key):
                files.setdefault(clip.path, []).append(index)
        return files

    def _require_episodes(self, indices: Iterable[int]) -> None:
        if unknown := [index for index in indices if index not in self._entries or not self._entries[index].length]:
            raise Refusal(f"{self.root} has no episode {spans(unknown)}. Pick from --episodes {spans(self.indices)}.")

    def _entry(self, index: int) -> Entry:
        self._require_episodes([index])
        return self._entries[index]

    def _key(self, camera: str) -> str:
        if camera not in self._keys:
            ways = f"--cameras {','.join(self._keys)} or " if self._keys else ""
            raise Refusal(f"{self.root} has no colour camera {camera!r}. Go on with {ways}--cameras none.")
        return self._keys[camera]
