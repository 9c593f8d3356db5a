"""Why a file of a recording cannot be read, in words that lead to a fix."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from safety_gate.errors import Refusal

LFS_POINTER = b"version https://git-lfs"
SECTOR = 512


def absence(path: Path) -> str | None:
    """Why the file's content is not there, or None if it is."""
    try:
        if not path.is_file():
            return "missing"
        with path.open("rb") as file:
            start = file.read(len(LFS_POINTER))
    except OSError as error:
        return f"unreadable ({error.strerror})"
    if start == LFS_POINTER:
        return "only a Git LFS pointer (run `git lfs pull`)"
    return None if start else "empty"


@contextmanager
def reading(path: Path, way_on: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaint about `path` into a Refusal. `errors` are that parser's own exceptions."""
    complaints: tuple[type[Exception], ...] = (OSError, ValueError, *errors)
    try:
        yield
    except Refusal:
        raise
    except complaints as error:
        raise Refusal(f"{path} is {absence(path) or f'damaged or cut off ({error})'}. {way_on}") from error


def data_end(file: BinaryIO) -> int:
    """Where the data ends. A power cut can leave a file its length, with zeros in the sectors that were not written."""
    end = size = file.seek(0, io.SEEK_END)
    while end:
        start = max(0, end - (1 << 16))
        file.seek(start)
        end = start + len(file.read(end - start).rstrip(b"\0"))
        if end > start:
            break
    boundary = -(-end // SECTOR) * SECTOR
    return boundary if size - boundary >= SECTOR else size
