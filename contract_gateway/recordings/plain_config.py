"""The config of a bag of plain topics when none is given, worked out from its topics and first messages."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import numpy as np

from contract_gateway.config import CONFIGS, Arm, Camera, Command, Config, Joint, load_config
from contract_gateway.contract import images
from contract_gateway.contract.declaration import Schema, Size, Units
from contract_gateway.hardware import calibration
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.names import canonical_names
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, guess_degree

STATE = "sensor_msgs/msg/JointState"
PICTURES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
COMMANDS: dict[str, Literal["forward", "trajectory", "joint_state"]] = {
    "std_msgs/msg/Float64MultiArray": "forward",
    "trajectory_msgs/msg/JointTrajectory": "trajectory",
    STATE: "joint_state",
}
SAMPLE = 100  # messages of a topic that are looked at
_ORDERS = ("leader", "command", "cmd", "target", "action")  # in the name of a JointState topic that holds commands
_FILLER = {"", "cameras", "image", "images", "image_raw", "image_rect", "compressed", "color", "rgb", "raw"}


def guess_config(bag: Bag, wanted: Schema | None) -> tuple[Config, tuple[float, ...] | None]:
    """A config that yields `wanted`, and `Layout.degree` if the values on the topics are taken as they are.

    What was assumed goes into the bag's notes.
    """
    kinds = {topic: kind for topic, (kind, count) in bag.topics().items() if count}
    measured = [t for t, kind in kinds.items() if kind == STATE and not any(word in t for word in _ORDERS)]
    states = _one(bag, measured, Arm().states, "joint states")
    if states is None:
        raise Refusal(f"{bag.path} has no {STATE} topic of an arm. `contract-gateway inspect` lists what it has.")
    orders = [topic for topic, kind in kinds.items() if kind in COMMANDS and topic not in measured]
    commands = _one(bag, orders, Command().topic, "commands") or states

    so101 = load_config(CONFIGS / "sim.yaml").arms[0].joints
    sources, positions = _joints(bag, states, wanted.joints if wanted else None, tuple(so101))
    degree = guess_degree(tuple(sources), positions)
    units: Units = "radians"
    ranges, taken = dict.fromkeys(sources, (-math.pi, math.pi)), "as they are"
    if wanted and wanted.units != "radians" and min(degree) < 1:
        units = wanted.units or "degrees"
        if wanted.calibration:
            ranges, taken = calibration.ranges(wanted.calibration, units), f"to {units} by the gate's calibration"
        elif set(sources) <= set(so101):
            ranges = {name: joint.range for name, joint in so101.items() if joint.range}
            taken = f"to {units} by an SO-101's nominal ranges"
        else:
            raise Refusal(f"{states} is in radians and {units} are needed. Pass --config with each joint's `range`.")

    joints = {name: Joint(source=source, range=ranges[name]) for name, source in sources.items()}
    command = Command(topic=commands, type=COMMANDS[kinds[commands]])
    arm = Arm(joints=joints, states=states, commands=(command,), rate=_rate(bag, states))
    cameras = _cameras(bag, [topic for topic, kind in kinds.items() if kind in PICTURES], wanted)
    rate = wanted.rate if wanted else max(1, round(_rate(bag, commands)))
    driven = "no commands (each state stands for one)" if commands == states else f"commands from {commands}"
    seen = "".join(f", {name} from {camera.topic}" for name, camera in cameras.items())
    bag.note(
        f"With no --config: {', '.join(sources)} from {states}, {driven}{seen}; "
        f"{rate:g} steps a second; values taken {taken}."
    )
    return Config(rate=rate, units=units, arms=(arm,), cameras=cameras), degree if units == "radians" else None


def _one(bag: Bag, topics: list[str], usual: str, what: str) -> str | None:
    if usual not in topics and len(topics) > 1:
        raise Refusal(f"{bag.path} has {what} on {' and '.join(topics)}. Pass --config to say which to read.")
    return usual if usual in topics else next(iter(topics), None)


def _first(bag: Bag, topic: str) -> Iterable[Any]:
    for _, kind, _, raw in islice(bag.messages([topic]), SAMPLE):
        with suppress(Refusal):
            yield cdr.decode(kind, raw)


def _rate(bag: Bag, topic: str) -> float:
    """The mean over the ordinary intervals, since jitter moves a median and a pause moves a mean."""
    intervals = np.diff([message[2] for message in islice(bag.messages([topic]), 3 * SAMPLE)]) / 1e9
    usual = intervals[intervals <= 1.6 * np.median(intervals)] if len(intervals) else intervals
    return float(1 / usual.mean()) if usual.any() else 30.0


def _joints(
    bag: Bag, topic: str, wanted: tuple[str, ...] | None, usual: tuple[str, ...]
) -> tuple[dict[str, str], Floats]:
    """Each joint's name on the topic, and the furthest that it went in the first messages, as (1, J)."""
    reach: dict[str, float] = {}
    for message in _first(bag, topic):
        for name, value in zip(message.name, np.nan_to_num(message.position).tolist(), strict=False):
            reach[name] = max(reach.get(name, 0.0), abs(value))
    sources = dict(zip(canonical_names(list(reach)), reach, strict=True))
    # A broadcaster lists its joints in any order, and a controller takes them from the base up.
    order = wanted or (usual if set(usual) == set(sources) else tuple(sources))
    if not order or not set(order) <= set(sources):
        raise Refusal(
            f"{topic} has the joints {', '.join(reach) or '(none)'}, not {', '.join(order) or 'any'}. "
            "Pass --config with each joint's `source`."
        )
    return {name: sources[name] for name in order}, np.array([[reach[sources[name]] for name in order]])


def _cameras(bag: Bag, topics: list[str], wanted: Schema | None) -> dict[str, Camera]:
    """A camera is named by its topic: `wrist` for /cameras/wrist/image_raw or /wrist_camera/color/image_raw."""
    cameras: dict[str, Camera] = {}
    for topic in sorted(topics):
        name = "_".join(part for part in topic.split("/") if part not in _FILLER) or "camera"
        if wanted:
            name = next((c for c in (name, *wanted.cameras) if c in wanted.cameras and f"_{c}_" in f"_{name}_"), "")
        if name in cameras and cameras[name].topic != topic.removesuffix("/compressed") and "depth" not in topic:
            raise Refusal(f"Both {cameras[name].topic} and {topic} could be {name}. Pass --config to say which is.")
        if name and name not in cameras:
            if size := _size(bag, topic):
                resize = wanted.cameras[name] if wanted else None
                cameras[name] = Camera(topic=topic, size=size, resize=resize, rate=_rate(bag, topic))
            else:
                bag.note(f"{topic} holds no colour pictures, and is not read.")
    return cameras


def _size(bag: Bag, topic: str) -> Size | None:
    for message in _first(bag, topic) if "depth" not in topic.lower() else ():
        with suppress(Refusal):
            if hasattr(message, "encoding"):
                return (message.width, message.height) if message.encoding in images.ENCODINGS else None
            height, width, _ = images.from_compressed(message.data).shape
            return width, height
    return None
