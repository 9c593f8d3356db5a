"""`contract-gateway fit`."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from contract_gateway.cli.options import Cameras, Episodes
from contract_gateway.cli.replay import BagConfig


def fit(
    data: Annotated[list[Path], Argument(help="Good runs: LeRobot datasets or ROS 2 bags.", show_default=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The new gate file.", show_default=False)],
    config: BagConfig = None,
    episodes: Episodes = None,
    cameras: Cameras = None,
    false_block_rate: Annotated[
        float | None, Option(metavar="R", help="The share of good episodes that may see a block. Default: 0.05.")
    ] = None,
    units: Annotated[
        Literal["degrees", "normalized", "radians"] | None,
        Option(help="The data's units (normalized is -100..100). Needed to drive an arm."),
    ] = None,
    calibration: Annotated[
        list[str] | None,
        Option(metavar="[PREFIX=]FILE", help="The arm's LeRobot calibration, once per arm. Needed to drive an arm."),
    ] = None,
    calibrate_on: Annotated[
        list[Path] | None, Option(metavar="DATA...", help="Calibrate on these successful runs: DATA, or DATA@0-3,7.")
    ] = None,
    shadow: Annotated[bool, Option("--shadow", help="Log the learned scores, but do not let them veto.")] = False,
    guidance: Annotated[bool, Option("--guidance", help="Steer a drifting policy back to this data.")] = False,
    scorer: Annotated[list[str] | None, Option(metavar="NAME", help="Add an installed scorer.")] = None,
    built_in: Annotated[bool, Option(help="Without them, only each --scorer is fitted.")] = True,
    teacher: Annotated[
        str | None,
        Option(metavar="dinov2|vjepa2|FOLDER", help="Distil this vision model into a further scorer. Needs torch."),
    ] = None,
) -> None:
    """Learn what is normal, calibrate, and lock a gate file."""
    from contract_gateway.cli.inspect import describe_gate
    from contract_gateway.config import load_config
    from contract_gateway.fitting import fit_gate
    from contract_gateway.hardware.calibration import read_calibration
    from contract_gateway.recordings.selection import parse_cameras, parse_episodes

    servos: dict[str, dict[str, int]] = {}
    for given in calibration or ():
        prefix = given.partition("=")[0] if re.match(r"\w+=", given) else ""
        servos |= {prefix + name: servo for name, servo in read_calibration(given.removeprefix(f"{prefix}=")).items()}
    gate = fit_gate(
        data,
        output.expanduser(),
        episodes=parse_episodes(episodes),
        cameras=parse_cameras(cameras),
        false_block_rate=false_block_rate,
        units=units,
        calibration=servos,
        calibrate_on=calibrate_on or (),
        shadow=shadow,
        guidance=guidance,
        scorers=scorer or (),
        built_in=built_in,
        teacher=teacher,
        config=load_config(config) if config else None,
    )
    print(describe_gate(gate))


def spread(arguments: list[str], option: str = "--calibrate-on") -> list[str]:
    """`--calibrate-on a b` as `--calibrate-on a --calibrate-on b`. Left alone, `b` would be fitted on instead."""
    result: list[str] = []
    within = False
    for argument in arguments:
        if argument.startswith("-"):
            within = argument.partition("=")[0] == option
        elif within and result[-1] != option:
            result.append(option)
        result.append(argument)
    return result
