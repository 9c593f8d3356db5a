"""`contract-gateway init`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option


def init(
    calibration: Annotated[
        list[str],
        Option(metavar="[PREFIX=]FILE", help="The arm's LeRobot calibration, once per arm.", show_default=False),
    ],
    source: Annotated[
        Path | None, Argument(help="A LeRobot dataset or checkpoint. Leave it out before the first recording.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The new config.")] = Path("robot.yaml"),
    port: Annotated[list[str] | None, Option(metavar="DEVICE", help="The arm's serial port, once per arm.")] = None,
    camera: Annotated[list[str] | None, Option(metavar="NAME=DEVICE", help="Once per camera.")] = None,
    units: Annotated[
        Literal["degrees", "normalized", "radians"] | None, Option(help="Where the data does not show them.")
    ] = None,
) -> None:
    """Write a config from a dataset or checkpoint and a calibration file."""
    from contract_gateway.initialising import write_config

    print(write_config(output.expanduser(), source, calibration, port or [], camera or [], units))
