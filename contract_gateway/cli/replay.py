"""`contract-gateway replay`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from contract_gateway.cli.options import Cameras, Episodes, Json, print_json
from contract_gateway.recordings.names import printable

if TYPE_CHECKING:
    from contract_gateway.evaluation.replay_job import Job, Replayed

BagConfig = Annotated[
    Path | None, Option("--config", metavar="CONFIG", help="Maps the topics of a bag that is not a flight recording.")
]


def replay(
    data: Annotated[list[Path], Argument(help="LeRobot datasets, ROS 2 bags, or last_run.", show_default=False)],
    gate: Annotated[
        Path | None, Option(metavar="FILE", help="The gate file. Without one, a flight recording is shown as it ran.")
    ] = None,
    config: BagConfig = None,
    episodes: Episodes = None,
    cameras: Cameras = None,
    against: Annotated[Path | None, Option(metavar="FILE", help="A second gate: show where the two differ.")] = None,
    inject: Annotated[
        str | None, Option(metavar="FAULT[:TARGET]", help="Put in a fault, such as stale:wrist, and score the answer.")
    ] = None,
    inject_for: Annotated[float | None, Option(metavar="SECONDS", help="How long the fault lasts.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a report that works offline.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Processes for many recordings. Default: one a core.")] = None,
    dask: Annotated[str | None, Option(metavar="tcp://HOST:PORT", help="Use this Dask scheduler's workers.")] = None,
    expect_clean: Annotated[bool, Option("--expect-clean", help="Exit with 1 if anything is blocked.")] = False,
    json: Json = False,
) -> None:
    """Run recordings through a gate, and show what it blocks and why."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # before numpy loads; as in the live gate
        os.environ.setdefault(name, "1")
    from contract_gateway.evaluation.replay_job import Job, replay_job
    from contract_gateway.evaluation.replay_text import lines
    from contract_gateway.progress import console
    from contract_gateway.recordings.selection import parse_cameras, parse_data, parse_episodes
    from safety_gate.errors import Refusal

    if inject_for is not None and not inject:
        raise Refusal("--inject-for says how long the fault of --inject lasts. Give that too.")
    if report and (len(data) > 1 or dask):
        raise Refusal("--report takes one recording, on this machine. Replay the one in question by itself.")
    first, second, mapping = (str(path.expanduser().absolute()) if path else None for path in (gate, against, config))
    jobs = [
        Job(str(path.absolute()), first, second, mapping, picked, parse_cameras(cameras), inject, inject_for)
        for path, picked in (parse_data(each, parse_episodes(episodes)) for each in data)
    ]
    if len(jobs) == 1 and not dask:
        with console.status("Replaying"):
            results = [replay_job(jobs[0], report)]
    else:
        results = _many(jobs, workers, dask)

    if json:
        print_json(results[0] if len(results) == 1 else {"recordings": results})
    for result in results:
        if result.error:
            console.print(*map(printable, f"{result.path}: {result.error}".split("\n")), sep="\n")
        elif not json:
            print(*map(printable, [*[f"{result.path}:"] * (len(results) > 1), *lines(result)]), sep="\n")
    if report:
        console.print(f"Report: {report}")
    if any(result.error for result in results):
        raise Exit(2)
    if expect_clean and any(episode.blocks for result in results for episode in result.episodes):
        raise Exit(1)


def _many(jobs: "list[Job]", workers: int | None, dask: str | None) -> "list[Replayed]":
    from contract_gateway.evaluation.fleet import replay_many
    from contract_gateway.progress import bars
    from contract_gateway.recordings.gate_file import read_gate

    for path in filter(None, (jobs[0].gate, jobs[0].against)):
        read_gate(path)  # a bad one is refused once, not once a recording
    with bars() as progress:
        task = progress.add_task("Replaying", total=len(jobs))
        return replay_many(jobs, workers, dask, lambda: progress.advance(task))
