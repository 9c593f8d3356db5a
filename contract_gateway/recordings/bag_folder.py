"""Keeping the folders that `BagWriter` fills: their metadata.yaml, and the disk budget over them."""

import fcntl
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from mcap.reader import SeekingReader

from contract_gateway.recordings.bag import METADATA, natural
from contract_gateway.recordings.bag_index import Topic
from contract_gateway.recordings.bag_mcap import DAMAGE, MAGIC, McapFile

LIBRARY = "contract_gateway"
BANNER = f"# Written by {LIBRARY}\n"


def expendable_mark(path: Path) -> str:
    """For the header of a file that a budget may remove. It holds the name, so a renamed copy is not expendable."""
    return f"{LIBRARY} flight recorder ({path.name!a})"


def prune(root: Path, keep: int) -> None:
    """Remove the oldest expendable files in the runs under `root`, until they take no more than `keep` bytes."""
    files = sorted(_expendable(root))
    excess = sum(size for _, _, size, _ in files) - keep
    thinned = set()
    for _, _, size, path in files:
        if excess <= 0:
            break
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while a recorder has it open
            path.unlink()
            excess -= size
            thinned.add(path.parent)
    for folder in thinned:
        with suppress(OSError):
            metadata = folder / METADATA
            if not metadata.is_symlink() and metadata.is_file() and metadata.read_bytes().startswith(BANNER.encode()):
                metadata.unlink()
                write_metadata(folder)
            folder.rmdir()  # fails unless it is empty


def write_metadata(folder: Path) -> None:
    """Describe the run's files, if it has any, in version 5, which Humble and all later releases read."""
    counts: Counter[Topic] = Counter()
    files, times = [], []
    for path in _run_files(folder):
        found, start, end = _contents(path)
        counts.update(found)
        files.append({"path": path.name, **_span(start, end), "message_count": found.total()})
        times += [start, end] if found.total() else []
    if not files:
        return
    details = {"serialization_format": "cdr", "offered_qos_profiles": ""}
    information = {
        "version": 5,
        "storage_identifier": "mcap",
        **_span(min(times, default=0), max(times, default=0)),
        "message_count": counts.total(),
        "topics_with_message_count": [
            {"topic_metadata": {"name": name, "type": kind, **details}, "message_count": count}
            for (name, kind), count in counts.items()
        ],
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [file["path"] for file in files],
        "files": files,
    }
    draft = folder / f".{METADATA}.{os.getpid()}"
    try:
        draft.write_text(BANNER + yaml.safe_dump({"rosbag2_bagfile_information": information}, sort_keys=False))
        draft.replace(folder / METADATA)
    finally:
        draft.unlink(missing_ok=True)


def _span(start: int, end: int) -> dict[str, Any]:
    return {"starting_time": {"nanoseconds_since_epoch": start}, "duration": {"nanoseconds": end - start}}


def _contents(path: Path) -> tuple[Counter[Topic], int, int]:
    """A file's counts, and its first and last time."""
    with path.open("rb") as file, suppress(OSError, *DAMAGE):
        file.seek(-len(MAGIC), os.SEEK_END)
        closed = file.read() == MAGIC
        file.seek(0)
        if closed and (summary := SeekingReader(file).get_summary()) and (figures := summary.statistics):
            counts = {
                (channel.topic, summary.schemas[channel.schema_id].name): figures.channel_message_counts.get(key, 0)
                for key, channel in summary.channels.items()
            }
            return Counter(counts), figures.message_start_time, figures.message_end_time
    index = McapFile(path, lambda note: None).index()  # the disk was too full for its summary
    times = [message[2] for block in index.blocks for message in block.read(None)]
    return index.counts, min(times, default=0), max(times, default=0)


def _run_files(folder: Path) -> list[Path]:
    pattern = re.compile(re.escape(folder.name) + r"_\d+\.mcap")
    files = [path for path in folder.iterdir() if pattern.fullmatch(path.name)]
    return sorted((path for path in files if path.is_file() and not path.is_symlink()), key=lambda p: natural(p.name))


def _expendable(root: Path) -> Iterator[tuple[int, list[str | int], int, Path]]:
    """(time of last write, name's sort key, size, path). What cannot be looked at is not ours."""
    for folder in root.iterdir():
        with suppress(OSError):
            for path in _run_files(folder) if folder.is_dir() and not folder.is_symlink() else ():
                with suppress(OSError), path.open("rb") as file:
                    mark = expendable_mark(path).encode()
                    if mark in file.read(len(mark) + 32):
                        status = os.fstat(file.fileno())
                        yield status.st_mtime_ns, natural(path.name), status.st_size, path
