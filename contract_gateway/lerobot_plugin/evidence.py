"""What the gateway knew at each frame of a recording. It lies beside the dataset, where no policy reads it."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np

from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import Entry, read_entries, read_info
from safety_gate.decision import Cause, Outcome
from safety_gate.events import Channel

FOLDER = "meta/contract_gateway"
PAUSE = 0.25  # seconds: a hold or a gap this long is no longer jitter
SLOWEST = 0.8  # of the dataset's rate; below it, a policy trained on these frames would move visibly too fast


class Frame(msgspec.Struct, frozen=True):
    """One observation and the action that answered it. `tick` is None if the gateway did not supply the frame."""

    tick: int | None
    time: float  # of the tick, on the robot's monotonic clock
    channels: dict[str, Channel]
    state: tuple[float, ...]
    proposed: tuple[float | None, ...]  # JSON has no NaN, so None
    action: tuple[float, ...]  # as applied
    outcome: Outcome
    cause: Cause | None  # of a limit or a hold
    fault: Cause | None  # why the observation is no evidence


class Mark(msgspec.Struct, frozen=True):
    """Frames `start` up to `end`, exclusive, are not a faithful demonstration."""

    start: int
    end: int
    cause: str
    channel: str
    detail: str

    def __str__(self) -> str:
        return f"frames {self.start}-{self.end - 1}: {self.detail}"


def path_of(root: Path, episode: int) -> Path:
    return root / FOLDER / f"episode_{episode:06d}.jsonl"


def write_frames(root: Path, episode: int, frames: Sequence[Frame]) -> None:
    path = path_of(root, episode)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.Encoder().encode_lines(frames))


def read_frames(root: Path, episode: int) -> list[Frame]:
    return msgspec.json.Decoder(Frame).decode_lines(path_of(root, episode).read_bytes())


def marks_of(frames: Sequence[Frame], rate: float) -> list[Mark]:
    return sorted([*_troubles(frames, rate), *_timing(frames, rate)], key=lambda mark: mark.start)


def marked_episodes(dataset: Dataset) -> dict[int, list[Mark]]:
    """Each episode with a fault, or whose stored rows are not the ones that the gateway saw and applied."""
    recorded = [index for index in dataset.indices if path_of(dataset.root, index).exists()]
    entries = read_entries(dataset.root, read_info(dataset.root)) if recorded else {}
    return {index: marks for index in recorded if (marks := _verify(dataset, index, entries[index]))}


def _verify(dataset: Dataset, index: int, entry: Entry) -> list[Mark]:
    episode, length = dataset.episode(index), dataset.length(index)

    def misaligned(detail: str) -> Mark:
        return Mark(0, length, "misaligned", "", detail)

    try:
        frames = read_frames(dataset.root, index)
    except (OSError, msgspec.MsgspecError) as error:
        return [misaligned(f"{path_of(dataset.root, index).name} is damaged ({error}).")]
    pairs = ((episode.states, [f.state for f in frames]), (episode.actions, [f.action for f in frames]))
    if not all(np.array_equal(stored.astype("f"), np.array(seen, "f")) for stored, seen in pairs):
        return [misaligned(f"the states and actions are not those in {FOLDER}. Was the dataset edited?")]
    # LeRobot's streaming encoder drops frames when it falls behind.
    counts = {key: (clip.end - clip.start) * clip.rate for key, clip in entry.clips.items()}
    uneven = {key: count for key, count in counts.items() if 0.5 < abs(count - length) < math.inf}
    return [
        *(misaligned(f"{key} has {count:.0f} frames for {length} steps.") for key, count in uneven.items()),
        *marks_of(frames, dataset.schema.rate),
    ]


def _troubles(frames: Sequence[Frame], rate: float) -> Iterator[Mark]:
    def trouble(frame: Frame) -> Cause | None:
        return frame.fault or (frame.cause if frame.outcome == "hold" else None)

    start = 0
    for troubled, group in groupby(frames, lambda frame: trouble(frame) is not None):
        run = list(group)
        fault = next((frame.fault for frame in run if frame.fault), None)
        if troubled and (fault or len(run) >= PAUSE * rate) and (cause := fault or trouble(run[0])):
            yield Mark(start, start + len(run), cause.kind, cause.channel, cause.detail)
        start += len(run)


def _timing(frames: Sequence[Frame], rate: float) -> Iterator[Mark]:
    """LeRobot's timestamps are the frame's number over the rate, whatever really happened."""
    rows = [row for row, frame in enumerate(frames) if frame.tick is not None]
    gaps = np.diff([frames[row].time for row in rows])
    odd = (gaps <= 0) | (gaps > max(PAUSE, 2.5 / rate))
    for at in np.flatnonzero(odd).tolist():
        if rows[at + 1] == rows[at] + 1:
            yield Mark(rows[at], rows[at] + 2, "gap", "", f"{gaps[at] * 1e3:.0f} ms passed between two frames.")
    if len(even := gaps[~odd]) >= rate and (real := 1 / even.mean()) < SLOWEST * rate:
        yield Mark(0, len(frames), "slow", "", f"recorded at {real:.1f} frames a second, not {rate:g}.")
