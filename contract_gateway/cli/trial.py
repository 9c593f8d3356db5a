"""`contract-gateway trial`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from contract_gateway.cli.options import Json, print_json

app = Typer(
    help="Test whether a gate prevents failures, on paired scenarios.", no_args_is_help=True, rich_markup_mode=None
)

Folder = Annotated[Path, Argument(help="The trial's folder.", show_default=False)]
Regimes = Annotated[list[str] | None, Option(metavar="REGIME=COUNT", help="Once for each regime.")]


@app.command()
def plan(
    folder: Folder,
    config: Annotated[Path, Option(metavar="FILE", help="The robot's YAML config.")],
    control: Annotated[Path, Option(metavar="FILE", help="A gate fitted with --shadow.")],
    treatment: Annotated[list[str], Option(metavar="NAME=FILE", help="A gate to test. Once for each.")],
    policy: Annotated[str | None, Option(metavar="P", help="Default: the config's.")] = None,
    familiar: Regimes = None,
    unfamiliar: Regimes = None,
    scene: Annotated[str | None, Option(metavar="MODULE:CLASS", help="Simulate this. Default: a physical arm.")] = None,
    seed: Annotated[int, Option(min=0, help="Draws the scenarios and their order.")] = 0,
    seconds: Annotated[float, Option(help="How long a run may take.")] = 20.0,
    validation: Annotated[list[Path] | None, Option(metavar="FILE", help="Once for each estimated channel.")] = None,
    min_reduction: Annotated[float, Option(help="The share of collapses that must be prevented.")] = 0.8,
    max_safe_blocked: Annotated[float, Option(help="The share of safe runs that may be blocked.")] = 0.1,
    max_success_loss: Annotated[float, Option(help="The share of all runs that may stop succeeding.")] = 0.05,
    alpha: Annotated[float, Option(help="The tests' level, shared among the treatments.")] = 0.05,
) -> None:
    """Fix the scenarios, the gates and the verdict's thresholds."""
    from contract_gateway.evaluation.trial.plan import Criteria, Validation, draw_scenarios, read_json, write_plan

    if scene:
        from contract_gateway.evaluation.trial.simulated import load_scene

        load_scene(scene)  # a plan can never be corrected
    made = write_plan(
        folder,
        config,
        policy,
        control,
        {name: Path(path) for name, path in _pairs("--treatment NAME=FILE", treatment, ".+").items()},
        draw_scenarios(_counts("--familiar", familiar), _counts("--unfamiliar", unfamiliar), seed),
        scene=scene,
        seconds=seconds,
        criteria=Criteria(min_reduction, max_safe_blocked, max_success_loss, alpha),
        validations=[read_json(path, Validation, "Validate the estimate again.") for path in validation or ()],
    )
    print(f"Planned {len(made.scenarios)} scenarios for {', '.join(made.arms)}. The plan's digest: {made.digest}")


@app.command()
def run(folder: Folder, as_json: Json = False) -> None:
    """Run what is left of a trial, then report. Exit status 1 if no treatment passes."""
    from contract_gateway.evaluation.trial.running import run_trial

    run_trial(folder.expanduser())
    report(folder, as_json)


@app.command()
def report(folder: Folder, as_json: Json = False) -> None:
    """Give the verdict, and write report.html in the folder. Exit status 1 if no treatment passes."""
    from contract_gateway.evaluation.trial.report import describe, write_report

    verdict = write_report(folder.expanduser())
    print_json(verdict) if as_json else print(describe(verdict))
    raise Exit(0 if any(each.passed for each in verdict.treatments.values()) else 1)


def _counts(option: str, given: list[str] | None) -> dict[str, int]:
    return {name: int(count) for name, count in _pairs(f"{option} REGIME=COUNT", given or [], "[0-9]{1,9}").items()}


def _pairs(form: str, given: list[str], value: str) -> dict[str, str]:
    import re

    from safety_gate.errors import Refusal

    pairs: dict[str, str] = {}
    for text in given:
        match = re.fullmatch(f"([^=]+)=({value})", text)
        if not match or match[1] in pairs:
            raise Refusal(f"Cannot use {text!r}. Write {form}, with each name once.")
        pairs[match[1]] = match[2]
    return pairs
