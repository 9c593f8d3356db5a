"""`contract-gateway diagnose`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from contract_gateway.cli.options import Data, Episodes, GatePath, Json, print_json
from contract_gateway.cli.replay import BagConfig


def diagnose(
    data: Data,
    gate: GatePath,
    episodes: Episodes = None,
    config: BagConfig = None,
    method: Annotated[
        Literal["history", "ridge", "joint", "conditional"],
        Option(help="Ours, or a published one-step baseline, which needs --fit-on."),
    ] = "history",
    fit_on: Annotated[Path | None, Option(metavar="DATA[@0-14]", help="Good runs to fit a baseline on.")] = None,
    json: Json = False,
) -> None:
    """Name what is wrong between a recording's commands and its motion, and the setting that would fix it."""
    from contract_gateway.config import load_config
    from contract_gateway.evaluation import diagnosis
    from contract_gateway.progress import console
    from contract_gateway.recordings.gate_file import read_gate
    from contract_gateway.recordings.names import printable
    from contract_gateway.recordings.selection import parse_episodes

    file, mapping = read_gate(gate), load_config(config) if config else None
    results = diagnosis.diagnose(data, file, parse_episodes(episodes), method, fit_on, mapping)
    if method == "history" and file.model.diagnosis["guided"].item():
        console.print("This gate was fitted on hand-guided data, so small offsets and delays are not looked for.")
    if json:
        print_json({"episodes": results, "gate": file.digest, "method": method})
        return
    for result in results:
        if fault := result.fault:
            print(printable(f"episode {result.index}: {fault.kind} from about step {fault.start}: {fault.detail}"))
            print(f"  {fault.fix}")
        else:
            print(f"episode {result.index}: nothing found")
    print(f"{sum(bool(result.fault) for result in results)} of {len(results)} episodes have a fault")
