"""`contract-gateway jenga`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from contract_gateway.cli.options import Json, print_json

app = Typer(help="The Jenga task: tower vision, a policy and its trial.", no_args_is_help=True, rich_markup_mode=None)

Prepared = Annotated[Path, Argument(help="The folder for demonstrations, policy and gates.", show_default=False)]
Steps = Annotated[int, Option(min=20, help="Training steps.")]


@app.command()
def validate(
    truths: Annotated[Path | None, Argument(help="A YAML list of photographs. Default: simulated towers.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Keep it for `trial plan`.")] = None,
    seed: Annotated[int, Option(min=0, help="Draws the simulated towers.")] = 0,
    as_json: Json = False,
) -> None:
    """Check the tower vision. Exit status 1 unless 20 or more towers are all read correctly."""
    from contract_gateway.jenga import validation

    cases = validation.photographs(truths.expanduser()) if truths else validation.renderings(seed)
    result = validation.validate(cases, simulated=truths is None)
    if output:
        result.save(output.expanduser())
    print_json(result) if as_json else print(result.describe())
    raise Exit(0 if result.passed else 1)


@app.command()
def train(
    data: Annotated[Path, Argument(help="A LeRobot dataset with the tower channel.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The new checkpoint.", show_default=False)],
    steps: Steps = 4000,
) -> None:
    """Train a small ACT on the joints and the tower channel."""
    from contract_gateway.jenga.state import AIM, CHANNEL
    from contract_gateway.training.act import train_act

    loss = train_act(data.expanduser(), output.expanduser(), CHANNEL, AIM, steps)
    print(f"Wrote {output}. The last batch's L1 loss: {loss:.4f}.")


@app.command()
def prepare(
    folder: Prepared,
    rounds: Annotated[int, Option(min=1, max=100, help="Of 22 demonstrations each.")] = 4,
    steps: Steps = 4000,
) -> None:
    """In simulation: validate the vision, demonstrate, train, and lock the gates. It keeps what is already made."""
    from contract_gateway.jenga import experiment

    experiment.prepare(folder.expanduser(), rounds, steps)
    print(f"The policy and the locked gates are in {folder}.")


@app.command()
def plan(
    folder: Prepared,
    trial: Annotated[Path, Argument(help="The new trial's folder.", show_default=False)],
    seed: Annotated[int, Option(min=0, help="Draws the scenarios.")] = 0,
) -> None:
    """Plan the standard trial of what `prepare` made. `trial run` runs it."""
    from contract_gateway.jenga import experiment

    made = experiment.plan(folder.expanduser(), trial, seed)
    print(f"Planned {len(made.scenarios)} scenarios. The plan's digest: {made.digest}")
