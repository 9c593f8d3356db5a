"""Why a file of a recording cannot be read, in words that lead to a fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safety_gate.errors import Refusal

LFS_POINTER = b"version https://git-lfs"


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
    try:
        yield
    except Refusal:
        raise
    except (OSError, ValueError, *errors) as error:
        raise Refusal(f"{path} is {absence(path) or f'damaged or cut off ({error})'}. {way_on}") from error
