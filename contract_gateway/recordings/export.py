"""A bag as a LeRobot dataset."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from contract_gateway.recordings.bag_episodes import (
    Recording,
    driven,
    estimated,
    full_frames,
    require_cameras,
    require_episodes,
)
from contract_gateway.recordings.dataset_writer import DatasetWriter
from safety_gate.errors import Refusal


def export(
    recording: Recording,
    folder: Path,
    task: str,
    episodes: Sequence[int] | None = None,
    cameras: Sequence[str] | None = None,
) -> dict[int, int]:
    """Writes the steps in which the arm was driven. Returns how many each episode has, by its number in the bag."""
    schema = recording.schema
    cameras = tuple(schema.cameras if cameras is None else cameras)
    require_cameras(recording, cameras)
    if episodes is not None:  # before anything is written
        present = {moment.episode for moment, _, _ in driven(recording.moments(()), ())}
        require_episodes(recording.bag.path, episodes, sorted(present))
    wanted, lengths = None if episodes is None else set(episodes), {}
    sizes = {name: schema.cameras[name] for name in cameras}
    with DatasetWriter(folder, schema.joints, schema.rate, sizes, schema.estimates) as writer:
        for index, moments in groupby(recording.moments(cameras, frames=True), attrgetter("episode")):
            steps = 0
            for moment, contract, command in driven(moments, cameras) if wanted is None or index in wanted else ():
                if len(moment.frames) < len(cameras):
                    recording.bag.note("Steps from before the first picture of a camera are left out.")
                    continue
                writer.add(contract.joints or (), command, full_frames(moment, schema), estimated(contract, schema))
                steps += 1
            if steps:
                writer.end_episode(task)
                lengths[index] = steps
    if not lengths:
        raise Refusal(f"{recording.bag.path} has no step in which the arm was driven. `replay` says what held it.")
    return lengths
