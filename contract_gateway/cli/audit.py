"""`contract-gateway audit` and `contract-gateway certify-target`."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from contract_gateway.cli.options import Json, print_json


def audit(
    policy: Annotated[str, Argument(help="A checkpoint, a dataset, file.py:Class, a server, or `reference`.")],
    data: Annotated[Path | None, Option(help="A LeRobot dataset to show it. Default: its training data.")] = None,
    config: Annotated[Path | None, Option(help="The robot whose channels and queries are on offer.")] = None,
    task: Annotated[str | None, Option(help="The instruction, for a policy that reads one.")] = None,
    situations: Annotated[int, Option(min=8, max=1000, help="How many to probe.")] = 24,
    episodes: Annotated[int, Option(min=0, max=1000, help="In closed loop, for each of nine arms.")] = 12,
    seed: Annotated[int, Option(min=0, help="Draws the situations and scenes.")] = 0,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a report that works offline.")] = None,
    as_json: Json = False,
) -> None:
    """Find what of the contract a policy ignores. Exit status 1 if it breaks its declaration."""
    from msgspec.structs import replace

    from contract_gateway.config import PolicySection, load_config
    from contract_gateway.evaluation import page
    from contract_gateway.evaluation.audit import auditing
    from contract_gateway.evaluation.audit import report as writing
    from contract_gateway.policies.loading import load_policy
    from contract_gateway.progress import console

    robot = load_config(config) if config else None
    section = robot.policy if robot else PolicySection()
    source = load_config(auditing.SCENE).policy.source if policy == "reference" else policy
    section = replace(section, source=source, task=task or section.task)
    # A user's policy may print, and stdout is for the result.
    with page.drafting(report) if report else nullcontext() as file, redirect_stdout(sys.stderr):
        subject = load_policy(section)
        with console.status("Auditing"):
            data = data or auditing.own_data(section, subject, robot)
            result = auditing.audit(subject, data, robot, situations, episodes, seed)
        if file:
            page.fill(file, "audit.html", "Contract audit", **writing.page(result))
    print_json(result) if as_json else writing.show(result)
    raise Exit(0 if result.passed else 1)


def certify_target(
    gate: Annotated[Path, Argument(help="A gate file for one SO-101, in degrees.", show_default=False)],
    channel: Annotated[str, Argument(help="The estimated channel that locates the object.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The new gate file.", show_default=False)],
    confidence: Annotated[float, Option(help="The weight that must lie under the jaws.")] = 0.8,
    radius: Annotated[float, Option(help="Metres around the jaws that count as under them.")] = 0.025,
) -> None:
    """Copy a gate, so that it lets the open hand come down only on what a channel vouches for."""
    from contract_gateway.recordings.gate_file import read_gate, write_gate
    from contract_gateway.targeting import with_target

    old = read_gate(gate)
    write_gate(output.expanduser(), *with_target(old.model, old.provenance, channel, confidence, radius), old.guidance)
    print(f"Wrote {output}.")
