"""The commands for setting up a real arm, and for putting it away."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from contract_gateway.cli.live import POLICY_HELP, become
from contract_gateway.cli.options import Json


def doctor(
    config: Annotated[Path, Argument(help="The robot's YAML config.", show_default=False)],
    policy: Annotated[str | None, Option(metavar="P", help=POLICY_HELP)] = None,
    gate: Annotated[Path | None, Option(metavar="FILE", help="The gate file.")] = None,
    teleoperation: Annotated[bool, Option("--teleoperation", help="Check the set-up for recording.")] = False,
    json: Json = False,
) -> None:
    """Check a set-up, running or not, without moving the arm, and name each fix."""
    values = [f"--{name}={value}" for name, value in (("policy", policy), ("gate", gate)) if value]
    become(
        "doctor", str(config.expanduser().absolute()), *values, *["--teleoperation"] * teleoperation, *["--json"] * json
    )


def release() -> None:
    """Park the arm through the gate, then turn its torque off."""
    become("operator", "release")
