"""`contract-gateway outcome`: learn what grasps lead to, and make that a certificate of the gate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from contract_gateway.cli.options import Json, print_json

app = Typer(help="Certify a grasp by its predicted outcome.", no_args_is_help=True, rich_markup_mode=None)

Model = Annotated[Path, Argument(help="An outcome model, or a gate file that has one.", show_default=False)]
TablePath = Annotated[Path, Argument(metavar="TABLE", help="A Parquet table of attempts.", show_default=False)]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new file.", show_default=False)]
Scenes = Annotated[int, Option(min=1, max=40_000, help="How many scenes to simulate.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]

OWN_TABLES = 100  # the seed's stream for `corpus`, so that no table repeats a scene that `train` simulated


@app.command()
def corpus(
    output: Output,
    scenes: Scenes = 500,
    seed: Seed = 0,
    unseen: Annotated[bool, Option("--unseen", help="Shapes that the simulated training never has.")] = False,
    chosen_by: Annotated[Path | None, Option(metavar="MODEL", help="Try only this model's best grasp.")] = None,
) -> None:
    """Write a table of simulated grasps."""
    from contract_gateway.grasping.corpus import simulate
    from contract_gateway.grasping.model_file import read_model
    from contract_gateway.grasping.table import write_table

    output, chooser = _new(output), read_model(chosen_by.expanduser()) if chosen_by else None
    table = simulate(scenes, (seed, OWN_TABLES), "unseen" if unseen else "familiar", chooser)
    write_table(output, table)
    print(f"{output}: {table.tried.sum()} grasps in {len(table)} scenes, of which {table.success.sum()} succeeded.")


@app.command()
def train(
    output: Output,
    table: Annotated[Path | None, Argument(help="A Parquet table of attempts. Default: simulate them.")] = None,
    risk: Annotated[float, Option(help="The share of scenes whose outcome may lie outside its set.")] = 0.05,
    scenes: Scenes = 3000,
    steps: Annotated[int, Option(min=10, max=1_000_000, help="Training steps.")] = 4000,
    seed: Seed = 0,
) -> None:
    """Train and calibrate an outcome model."""
    from contract_gateway.grasping.model_file import write_model
    from contract_gateway.grasping.table import read_table

    output, attempts = _new(output), read_table(table.expanduser()) if table else None
    from contract_gateway.training.outcome import Recipe
    from contract_gateway.training.outcome_fitting import from_simulator, from_table

    recipe = Recipe(steps=steps)
    model = from_table(attempts, risk, recipe, seed) if attempts else from_simulator(scenes, risk, recipe, seed)[0]
    write_model(output, model)
    print(f"{output}: calibrated on {len(model.arrays['scores'])} scenes. {_promise(model.risk, model.limit)}")


@app.command()
def lock(
    model: Model,
    output: Output,
    onto: Annotated[Path | None, Option(metavar="GATE", help="Your gate. Default: one for config/grasp.yaml.")] = None,
) -> None:
    """Write a gate file with the model as one more certificate."""
    from contract_gateway.grasping import locking, sight
    from contract_gateway.grasping.model_file import read_model
    from contract_gateway.recordings.gate_file import read_gate

    output, outcome = _new(output), read_model(model.expanduser())
    if onto:
        base = read_gate(onto)
        locking.lock(output, outcome, base.model, base.provenance, base.guidance)
    else:
        from contract_gateway.grasping.example import simulated_gate

        sight.check_model(outcome)
        locking.lock(output, outcome, *simulated_gate(), {})
    print(f"{output}: locked. {_promise(outcome.risk, outcome.limit)}")


@app.command()
def update(
    gate: Annotated[Path, Argument(help="The gate file. It is left as it is.", show_default=False)],
    table: TablePath,
    output: Output,
) -> None:
    """Follow a shift in the objects: write a new gate file from the outcomes of recent scenes."""
    from contract_gateway.grasping import calibrating, locking
    from contract_gateway.grasping.model_file import certifier_of
    from contract_gateway.grasping.table import read_table
    from contract_gateway.recordings.gate_file import read_gate

    output, old = _new(output), read_gate(gate)
    model = calibrating.updated(certifier_of(old).model, read_table(table.expanduser()))
    locking.lock(output, model, old.model, old.provenance, old.guidance)
    print(f"{output}: locked. {_promise(model.risk, model.limit)}")


@app.command()
def evaluate(model: Model, table: TablePath, json: Json = False) -> None:
    """Measure the certificate, the ranking, the second view and the probe on a table that the model has not seen."""
    from contract_gateway.grasping import measures
    from contract_gateway.grasping.model_file import read_model
    from contract_gateway.grasping.table import read_table

    found = measures.evaluate(read_model(model.expanduser()), read_table(table.expanduser()))
    if json:
        print_json(found)
        return
    for topic, figures in found.items():
        print(topic)
        for name, value in figures.items():
            print(f"  {name:26}{'-' if value is None else round(value, 3)}")


@app.command()
def invariances(
    model: Model, shape: Annotated[str, Argument(help="Such as can, ball or block.")], seed: Seed = 0
) -> None:
    """Compare the changes to an object that the model ignores with those that the simulator ignores."""
    from contract_gateway.grasping.invariance import COORDINATES, compare
    from contract_gateway.grasping.model_file import read_model

    found = compare(read_model(model.expanduser()), shape, seed)
    print("Share of each coordinate that lies in the null space")
    print(f"{'':10}{'dimensions':>11}" + "".join(f"{name:>9}" for name in COORDINATES))
    for name, space in (("model", found.predicted), ("simulator", found.measured)):
        print(f"{name:10}{len(space):11}" + "".join(f"{share:9.2f}" for share in (space**2).sum(axis=0)))
    print(f"Principal angles: {', '.join(f'{angle:.1f}' for angle in found.degrees) or 'none'} (degrees)")
    print(f"What the model ignores moves outcomes by up to {found.overlooked:.0%} of the strongest change.")


def _new(path: Path) -> Path:
    from contract_gateway.recordings.gate_file import refuse_existing

    refuse_existing(path.expanduser())
    return path.expanduser()


def _promise(risk: float, limit: float) -> str:
    if limit >= 1:
        return f"At a risk of {risk:g} it certifies nothing. Train on more scenes, or raise the risk."
    return f"At a risk of {risk:g}, a certified action needs a confidence of {max(limit, 1 - limit):.3f}."
