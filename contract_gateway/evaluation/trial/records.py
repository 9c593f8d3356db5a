"""A trial's runs, one line each, in the plan's order: the whole control arm, then the treatments scenario by scenario.

Each line carries a digest of the plan and of every line up to it, so nothing recorded can be revised unnoticed.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from contract_gateway.evaluation.trial.plan import CONTROL, Plan
from safety_gate.errors import Refusal

RUNS = "runs.jsonl"
Outcome = Literal["success", "collapse", "unfinished"]


class Run(msgspec.Struct, frozen=True):
    arm: str
    scenario: int
    outcome: Outcome
    blocked: bool  # a scorer vetoed, or the gate latched
    cause: str = ""  # of the hold that blocked, or else of the first one
    peaks: dict[str, float] = {}  # each scorer's highest finite score


class _Line(msgspec.Struct):
    run: Run
    digest: str


def order(plan: Plan) -> list[tuple[str, int]]:
    scenarios = range(len(plan.scenarios))
    return [(CONTROL, at) for at in scenarios] + [(arm, at) for at in scenarios for arm in plan.treatments]


def picture_path(folder: Path, arm: str, scenario: int) -> Path:
    return folder / "pictures" / f"{scenario}-{arm}.jpg"


def read_runs(folder: Path, plan: Plan) -> list[Run]:
    return _read(folder / RUNS, plan)[0]


@contextmanager
def recording(folder: Path, plan: Plan) -> Iterator[tuple[int, Callable[[Run], None]]]:
    """How many runs there are, and a function that adds the next one for good."""
    with (folder / RUNS).open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refusal(f"The trial in {folder} is already running. Wait for it, or stop it first.") from None
        runs, digest, size = _read(folder / RUNS, plan)
        file.truncate(size)

        def add(run: Run) -> None:
            nonlocal digest
            digest = _chain(digest, run)
            file.write(msgspec.json.encode(_Line(run, digest)) + b"\n")
            file.flush()
            os.fsync(file.fileno())

        yield len(runs), add


def _read(path: Path, plan: Plan) -> tuple[list[Run], str, int]:
    """The runs, the last digest and the bytes that they take. A line that a crash cut short is not among them."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    runs, digest, expected = [], plan.digest, order(plan)
    for number, text in enumerate(lines):
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            line = None
        digest = _chain(digest, line.run) if line else ""
        if not line or line.digest != digest or expected[number : number + 1] != [(line.run.arm, line.run.scenario)]:
            raise Refusal(
                f"Line {number + 1} of {path} does not follow from the plan and the lines before it: one of them "
                "was changed after it was recorded. Put it back, or plan a new trial."
            )
        runs.append(line.run)
    return runs, digest, sum(len(text) + 1 for text in lines)


def _chain(digest: str, run: Run) -> str:
    return hashlib.sha256(digest.encode() + msgspec.json.encode(run)).hexdigest()
