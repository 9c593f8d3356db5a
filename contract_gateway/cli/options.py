"""Options and output that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(help="A LeRobot dataset or a ROS 2 bag.", show_default=False)]
GatePath = Annotated[Path, Option("--gate", metavar="FILE", help="The gate file.", show_default=False)]
Episodes = Annotated[str | None, Option(metavar="0-14,17", help="Which episodes. Default: all.")]
Cameras = Annotated[str | None, Option(metavar="A,B|none", help="Which cameras. Default: all.")]
Json = Annotated[bool, Option("--json", help="Write one JSON document to stdout.")]


def print_json(document: object) -> None:
    import msgspec

    sys.stdout.write(msgspec.json.encode(document).decode() + "\n")
