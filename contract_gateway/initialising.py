"""A first config, from what a dataset or a checkpoint and the arm's calibration already say."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import yaml

from contract_gateway.config import Config
from contract_gateway.contract.declaration import Schema, Units
from contract_gateway.contract.units import JointMap
from contract_gateway.hardware.calibration import RADIANS_PER_TICK, Calibration, ranges, read_calibration
from contract_gateway.policies.checkpoint import find_checkpoint, read_checkpoint
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal
from safety_gate.layout import is_gripper

SIZE, RATE = (640, 480), 30.0  # LeRobot's usual


def write_config(
    output: Path,
    source: Path | None,
    calibrations: Sequence[str],
    ports: Sequence[str] = (),
    cameras: Sequence[str] = (),
    units: Units | None = None,
) -> str:
    """`calibrations` are `[PREFIX=]FILE` and `cameras` are `NAME=DEVICE`. Returns what to tell the user."""
    files = dict(map(_prefixed, calibrations))
    servos = {prefix: read_calibration(path) for prefix, path in files.items()}
    calibration = {prefix + joint: servo for prefix, arm in servos.items() for joint, servo in arm.items()}
    if len(files) < len(calibrations) or len(ports) not in (0, len(files)):
        raise Refusal("Give each arm one --port and one --calibration with its own prefix, such as left_=FILE.")
    devices = dict(map(_prefixed, cameras))
    if "" in devices or len(devices) < len(cameras):
        raise Refusal("Write each --camera as NAME=DEVICE with a name of its own, such as top=/dev/video0.")

    schema, data, policy = _described(source, calibration, list(devices))
    if sorted(schema.joints) != sorted(calibration):
        raise Refusal(
            f"{source} has the joints {', '.join(schema.joints)}, but the calibration has {', '.join(calibration)}. "
            "Pass this robot's calibration; for two arms, --calibration left_=FILE --calibration right_=FILE."
        )
    if unknown := devices.keys() - schema.cameras.keys():
        raise Refusal(f"{source} has no camera {min(unknown)}. Its cameras: {', '.join(schema.cameras) or 'none'}.")
    shown = _units(data, calibration) if data else None
    if units and shown and units != shown:
        raise Refusal(f"The joint values in {source} are {shown}, not {units}. Leave --units out.")
    units = units or shown or (None if source else "degrees")
    if units is None:
        raise Refusal(f"{source} does not show its units. Pass --units degrees, or normalized for LeRobot's -100..100.")

    guesses = [] if ports else ["each arm's port"]
    guesses += [f"the device of {name}" for name in schema.cameras if name not in devices]
    guesses += [] if schema.rate else ["the rate"]
    guesses += [f"the size of {name}" for name, size in schema.cameras.items() if not any(size)]
    rate = schema.rate or RATE
    port_of = dict(zip(files, ports or [f"/dev/ttyACM{number}" for number in range(len(files))], strict=True))
    arms = [_arm(prefix, port_of[prefix], files[prefix], servos[prefix], schema.joints) for prefix in files]
    arms.sort(
        key=lambda arm: min(schema.joints.index(arm.get("prefix", "") + j) for j in servos[arm.get("prefix", "")])
    )
    free = (device for number in range(0, 999, 2) if (device := f"/dev/video{number}") not in devices.values())
    document: dict[str, Any] = {"rate": int(rate) if rate == int(rate) else rate, "units": units, "arms": arms}
    document["cameras"] = {
        name: {
            "device": devices.get(name) or next(free),
            "topic": f"/cameras/{_topic_word(name)}/image_raw",
            "size": list(size if any(size) else SIZE),
        }
        for name, size in schema.cameras.items()
    }
    document |= {"policy": policy} if policy else {}
    try:
        robot = Robot.from_config(msgspec.convert(document, Config, strict=False, dec_hook=lambda _, text: Path(text)))
    except msgspec.ValidationError as error:
        raise Refusal(f"{source} does not make a config: {error}.") from None
    if robot.schema.joints != schema.joints:
        raise Refusal(f"{source} mixes the joints of two arms, and a config lists one arm after the other.")

    check = f"Guessed, so check them: {'; '.join(guesses)}.\n" if guesses else ""
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write("".join(f"# {line}\n" for line in check.splitlines()) + text)
    except FileExistsError:
        raise Refusal(f"{output} exists, and is never overwritten. Name another file with -o.") from None
    name = shlex.quote(str(output))
    return (
        f"Wrote {output}.\n{check}Next: contract-gateway run {name} --teleoperation, "
        f"and contract-gateway doctor {name} --teleoperation"
    )


def _prefixed(given: str) -> tuple[str, str]:
    match = re.fullmatch(r"([^=/]+)=(.+)", given, re.DOTALL)
    return (match[1], match[2]) if match else ("", given)


def _described(
    source: Path | None, calibration: Calibration, cameras: list[str]
) -> tuple[Schema, Dataset | None, dict[str, str]]:
    """The schema, the data that may show the units, and the config's `policy:` section."""
    if source is None:
        return Schema(tuple(calibration), RATE, None, dict.fromkeys(cameras, SIZE)), None, {}
    if not find_checkpoint(source):
        dataset = Dataset(source)
        return dataset.schema, dataset, {}
    checkpoint = read_checkpoint(source)
    if checkpoint.width != len(calibration):
        raise Refusal(
            f"{source} drives {checkpoint.width} joints, but the calibration has {len(calibration)}. "
            "For two arms, pass --calibration left_=FILE --calibration right_=FILE."
        )
    schema, policy = checkpoint.declaration.schema, {"source": str(checkpoint.folder)}
    data = Dataset(checkpoint.dataset) if checkpoint.dataset and (checkpoint.dataset / "data").is_dir() else None
    if data:  # the gate is fitted on all of the data's cameras, whichever the policy reads
        schema = data.schema
        tasks = set(map(data.task, data.indices))
        policy |= {"task": tasks.pop()} if checkpoint.reads_task and len(tasks) == 1 else {}
    return msgspec.structs.replace(schema, joints=schema.joints or tuple(calibration)), data, policy


def _units(data: Dataset, calibration: Calibration) -> Units | None:
    """Measured positions are whole ticks, and each unit spaces them differently. Failing that, their reach may tell."""
    joints = data.schema.joints
    arm = [not is_gripper(joint) for joint in joints]
    states = np.concatenate([data.episode(index).states for index in data.indices[:20]])
    states = states[np.isfinite(states).all(axis=1)]
    kinds: tuple[Units, ...] = ("degrees", "normalized")
    for units in kinds:
        ends = ranges(calibration, units)
        ticks = JointMap.between({joint: ends[joint] for joint in joints}, units).to_radians(states) / RADIANS_PER_TICK
        steps = np.concatenate([np.diff(np.unique(column)) for column in ticks.T[arm]])
        # Many steps of a tick or two would pass for any spacing that is nearly right; their sum would not.
        reached = steps.cumsum()
        if len(steps) >= 20 and np.mean(np.abs(reached - reached.round()) < 0.02) > 0.95:
            return units
    reach = np.abs(states[:, arm]).max(initial=0.0)
    return "degrees" if reach > 101 else "radians" if 0 < reach <= math.tau else None


def _arm(prefix: str, port: str, path: str, servos: Calibration, joints: tuple[str, ...]) -> dict[str, Any]:
    arm: dict[str, Any] = {"port": port, "calibration": str(Path(path).expanduser().absolute())}
    order = sorted(servos, key=lambda joint: joints.index(prefix + joint))
    if order != list(servos):
        arm["joints"] = {joint: {} for joint in order}
    if prefix:
        side = _topic_word(prefix.rstrip("_"))
        commands = [{"topic": f"/{side}/forward_controller/commands"}]
        arm = {"prefix": prefix, **arm, "states": f"/{side}/joint_states", "commands": commands}
    return arm


def _topic_word(name: str) -> str:
    """ROS takes only ASCII letters, digits and single underscores, and no digit first."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return word if word == name and word[:1].isalpha() else f"n{name.encode().hex()}" if not word else f"n_{word}"
