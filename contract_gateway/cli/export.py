"""`contract-gateway export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from contract_gateway.cli.options import Cameras, Episodes, Json, print_json
from contract_gateway.cli.replay import BagConfig
from contract_gateway.recordings.names import printable, spans


def export(
    bag: Annotated[Path, Argument(help="A ROS 2 bag, or last_run.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The new dataset.", show_default=False)],
    config: BagConfig = None,
    episodes: Episodes = None,
    cameras: Cameras = None,
    task: Annotated[str | None, Option(help="The instruction. Default: the config's, or the bag's name.")] = None,
    json: Json = False,
) -> None:
    """Turn a bag into a LeRobot dataset."""
    from contract_gateway.config import load_config
    from contract_gateway.progress import console
    from contract_gateway.recordings import export as exporting
    from contract_gateway.recordings.bag_episodes import open_recording
    from contract_gateway.recordings.selection import parse_cameras, parse_data, parse_episodes

    path, picked = parse_data(bag, parse_episodes(episodes))
    recording = open_recording(path, load_config(config) if config else None)
    with console.status("Exporting"):
        lengths = exporting.export(
            recording, output, task or recording.task or path.stem, picked, parse_cameras(cameras)
        )
    units, notes = recording.schema.units, recording.bag.notes
    if json:
        written = [{"index": new, "from": old, "steps": lengths[old]} for new, old in enumerate(lengths)]
        print_json({"dataset": str(output), "units": units, "episodes": written, "notes": notes})
    else:
        what = f"{sum(lengths.values())} steps of episodes {spans(lengths)}, in {units or 'the units on its topics'}"
        print(*map(printable, (*notes, f"Wrote {output}: {what}.")), sep="\n")
