"""Which episodes and cameras of a dataset or a bag a command works on."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from msgspec import structs

from contract_gateway.config import Config
from contract_gateway.contract.declaration import Schema
from contract_gateway.contract.handshake import listed, schema_differences
from contract_gateway.recordings.bag import is_bag
from contract_gateway.recordings.bag_episodes import BagEpisodes, open_recording
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.flight import locate
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels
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


def parse_data(path: str | Path, episodes: Sequence[int] | None = None) -> tuple[Path, Sequence[int] | None]:
    """Where the data is, and which of its episodes are meant: `DATA@0-3,7` has its own, in place of `episodes`."""
    picked = re.fullmatch(r"(.+)@([0-9][0-9,-]*)", str(path), re.DOTALL)
    if picked and not Path(path).expanduser().exists():
        return locate(picked[1]), parse_episodes(picked[2])
    return locate(path), episodes


class Episodes(Protocol):
    """A `Dataset`, or a bag read as one."""

    root: Path
    schema: Schema
    notes: list[str]

    @property
    def indices(self) -> tuple[int, ...]: ...
    def length(self, index: int) -> int: ...
    def require(self, indices: Iterable[int], cameras: Iterable[str]) -> None: ...
    def episode(self, index: int, cameras: Iterable[str] = ()) -> Episode: ...
    def frames(self, index: int, camera: str) -> Iterator[Pixels]: ...


@dataclass(frozen=True)
class Selection:
    """Episodes of one dataset or bag, with the joints in the order of `schema` and only its cameras.

    `config` maps the topics of a bag that is not one of our recordings.
    """

    dataset: Episodes
    indices: tuple[int, ...]
    schema: Schema

    @classmethod
    def of(
        cls,
        path: Path,
        episodes: Sequence[int] | None = None,
        cameras: Sequence[str] | None = None,
        config: Config | None = None,
    ) -> "Selection":
        """None means all."""
        path, episodes = parse_data(path, episodes)
        dataset = _open(path, config, None)
        offered = dataset.schema
        names = list(offered.cameras if cameras is None else cameras)
        indices = _checked(dataset, episodes, names)
        return cls(dataset, indices, structs.replace(offered, cameras={name: offered.cameras[name] for name in names}))

    @classmethod
    def matching(
        cls, path: Path, episodes: Sequence[int] | None, schema: Schema, whose: str, config: Config | None = None
    ) -> "Selection":
        """Refused unless the data has the joints, rate and cameras of `schema`, which is `whose`."""
        path, episodes = parse_data(path, episodes)
        dataset = _open(path, config, schema)
        offered = dataset.schema
        joints = schema.joints if sorted(schema.joints) == sorted(offered.joints) else offered.joints
        require_match(path, structs.replace(offered, joints=joints), schema, whose)
        return cls(dataset, _checked(dataset, episodes, schema.cameras), schema)

    def episode(self, index: int, views: bool = True) -> Episode:
        episode = self.dataset.episode(index, self.schema.cameras if views else ())
        columns = [self.dataset.schema.joints.index(joint) for joint in self.schema.joints]
        seams = {step: (new.take(columns, 1), old.take(columns, 1)) for step, (new, old) in episode.seams.items()}
        states, actions = episode.states.take(columns, 1), episode.actions.take(columns, 1)
        return replace(episode, states=states, actions=actions, seams=seams)

    def finite_episode(self, index: int) -> Episode:
        """Refused unless every state and action is a number."""
        episode = self.episode(index)
        for step, column in np.argwhere(~np.isfinite(episode.states + episode.actions))[:1]:
            raise Refusal(
                f"Episode {index} of {self.dataset.root} has no finite value for "
                f"{self.schema.joints[column]} at step {step}. Leave it out with --episodes."
            )
        return episode


def require_match(path: Path, offered: Schema, wanted: Schema, whose: str) -> None:
    if differences := list(schema_differences(offered, wanted, whose, "the data")):
        raise Refusal(listed(f"{path} does not match {whose}", differences))


def _open(path: Path, config: Config | None, wanted: Schema | None) -> Episodes:
    return BagEpisodes(open_recording(path, config, wanted)) if is_bag(path) else Dataset(path)


def _checked(dataset: Episodes, episodes: Sequence[int] | None, cameras: Iterable[str]) -> tuple[int, ...]:
    indices = tuple(dataset.indices if episodes is None else episodes)
    dataset.require(indices, cameras)
    return indices
