"""LeRobot's calibration files, and the radians that they define."""

import codecs
import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from safety_gate.errors import Refusal
from safety_gate.layout import is_gripper

Calibration = dict[str, dict[str, int]]

LAST_TICK = 4095
RADIANS_PER_TICK = math.tau / LAST_TICK  # LeRobot's scale, although a turn has 4096 ticks
MAX_BYTES = 65536  # a real file has under a thousand
RECALIBRATE = "Run `lerobot-calibrate` and use the file that it writes."


class _Servo(msgspec.Struct):
    id: Annotated[int, msgspec.Meta(ge=0, le=253)]
    drive_mode: Literal[0, 1]
    homing_offset: Annotated[int, msgspec.Meta(ge=-2047, le=2047)]
    range_min: Annotated[int, msgspec.Meta(ge=0, le=LAST_TICK)]
    range_max: Annotated[int, msgspec.Meta(ge=0, le=LAST_TICK)]


def read_calibration(path: str | Path) -> Calibration:
    """Each joint's id, drive_mode, homing_offset, range_min and range_max (ticks), in the file's order."""
    joints = _read_object(Path(path))
    if "motor_names" in joints:
        raise Refusal(f"{path} is in LeRobot's old calibration format, which has no joint ranges. {RECALIBRATE}")
    if not joints:
        raise Refusal(f"The calibration file {path} has no joints. {RECALIBRATE}")
    calibration: Calibration = {}
    owners: dict[int, str] = {}
    for joint, fields in joints.items():
        try:
            servo = msgspec.convert(fields, _Servo)
        except msgspec.ValidationError as error:
            raise Refusal(f"{path}: {joint} is not a servo's calibration: {error}. {RECALIBRATE}") from None
        if servo.range_min >= servo.range_max:
            raise Refusal(f"{path}: {joint} has an empty range, {servo.range_min} to {servo.range_max}. {RECALIBRATE}")
        if owners.setdefault(servo.id, joint) != joint:
            raise Refusal(f"{path}: {owners[servo.id]} and {joint} both have servo id {servo.id}. {RECALIBRATE}")
        calibration[joint] = msgspec.structs.asdict(servo)
    return calibration


def midpoint(servo: dict[str, int]) -> float:
    """The tick at which a joint is at zero radians."""
    return (servo["range_min"] + servo["range_max"]) / 2


def ranges(calibration: Calibration, units: str | None = "degrees") -> dict[str, tuple[float, float]]:
    """Radians at the ends of each joint's calibrated range: (low, high), or (high, low) where `units` run backwards.

    In LeRobot, drive mode 1 reverses the gripper's 0..100 and the "normalized" -100..100, but not degrees.
    """
    ends = {}
    for joint, servo in calibration.items():
        half = (servo["range_max"] - midpoint(servo)) * RADIANS_PER_TICK
        backwards = servo["drive_mode"] and (units == "normalized" or is_gripper(joint))
        ends[joint] = (half, -half) if backwards else (-half, half)
    return ends


def _read_object(path: Path) -> dict[str, object]:
    try:
        with path.expanduser().open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, RuntimeError) as error:  # RuntimeError: ~ of an unknown user
        raise Refusal(
            f"Cannot read the calibration file {path}: {error}. "
            "LeRobot keeps these under ~/.cache/huggingface/lerobot/calibration/robots/."
        ) from None
    if len(text) > MAX_BYTES:
        raise Refusal(f"{path} is over {MAX_BYTES} bytes, too large for a calibration file. {RECALIBRATE}")
    try:
        return msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=dict[str, object])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(f"{path} is not a LeRobot calibration file: {error}. {RECALIBRATE}") from None
