"""Which episodes and cameras of a dataset a command works on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from contract_gateway.contract.declaration import Schema
from contract_gateway.contract.handshake import listed, schema_differences
from contract_gateway.recordings.dataset import Dataset
from safety_gate.errors import Refusal
from safety_gate.steps import Episode

MAX_EPISODES = 1_000_000


def parse_episodes(text: str | None) -> list[int] | None:
    """`0-14,17` as a sorted list."""
    if text is None:
        return None
    indices: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not first <= last < MAX_EPISODES:
            raise Refusal(f"Cannot read {part!r} in --episodes {text}. Write it like 0-14,17, below {MAX_EPISODES}.")
        indices.update(range(first, last + 1))
    return sorted(indices)


def parse_cameras(text: str | None) -> tuple[str, ...] | None:
    """`a,b`, or `none`."""
    if text is None:
        return None
    names = (name.strip().removeprefix("observation.images.") for name in text.split(","))
    return () if text.strip().lower() == "none" else tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class Selection:
    """Episodes of one dataset, with the joints in the order of `schema` and only its cameras."""

    dataset: Dataset
    indices: tuple[int, ...]
    schema: Schema

    @classmethod
    def of(cls, path: Path, episodes: Sequence[int] | None = None, cameras: Sequence[str] | None = None) -> "Selection":
        """None means all."""
        dataset = Dataset(path)
        offered = dataset.schema
        indices = tuple(dataset.indices if episodes is None else episodes)
        cameras = list(offered.cameras if cameras is None else cameras)
        dataset.require(indices, cameras)
        return cls(
            dataset, indices, Schema(offered.joints, offered.rate, None, {c: offered.cameras[c] for c in cameras})
        )

    @classmethod
    def matching(cls, path: Path, episodes: Sequence[int] | None, schema: Schema, whose: str) -> "Selection":
        """Refused unless the dataset has the joints, rate and cameras of `schema`, which is `whose`."""
        dataset = Dataset(path)
        offered = dataset.schema
        joints = schema.joints if sorted(schema.joints) == sorted(offered.joints) else offered.joints
        by_name = Schema(joints, offered.rate, None, offered.cameras)
        if differences := list(schema_differences(by_name, schema, whose, "the dataset")):
            raise Refusal(listed(f"{path} does not match {whose}", differences))
        indices = tuple(dataset.indices if episodes is None else episodes)
        dataset.require(indices, schema.cameras)
        return cls(dataset, indices, schema)

    def episode(self, index: int, views: bool = True) -> Episode:
        episode = self.dataset.episode(index, self.schema.cameras if views else ())
        columns = [self.dataset.schema.joints.index(joint) for joint in self.schema.joints]
        return replace(episode, states=episode.states.take(columns, 1), actions=episode.actions.take(columns, 1))
