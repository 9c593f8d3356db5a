"""A config, resolved into the facts that the gateway and the gate work from."""

import math
from collections import Counter

import msgspec
import numpy as np

from contract_gateway.config import Arm, Camera, Config, Estimator
from contract_gateway.contract import queries
from contract_gateway.contract.declaration import Offer, Schema, Size, Units
from contract_gateway.contract.stamper import Stamper
from contract_gateway.contract.units import JointMap
from contract_gateway.hardware import calibration as calibrations
from safety_gate.channels import default_max_age
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS, Driver
from safety_gate.layout import Layout

# The SO-101's folded pose, as a share of each joint's range.
FOLDED = {"shoulder_lift": 0.01, "elbow_flex": 0.99, "wrist_flex": 0.85}


class Robot(msgspec.Struct, frozen=True):
    """It names no file, so a recording that stores it can be replayed anywhere."""

    schema: Schema
    units: Units
    mode: Driver
    ranges: dict[str, tuple[float, float]]  # radians on the topics
    rest: tuple[float, ...]  # radians on the topics
    sizes: dict[str, Size]  # as the cameras deliver them; the schema has them as the policy gets them
    rates: dict[str, float]
    max_age: dict[str, float]
    max_speed: float | None = None
    floor: float | None = None

    @classmethod
    def from_config(cls, config: Config) -> "Robot":
        ranges, rest = {}, []
        calibration: calibrations.Calibration = {}
        for arm in config.arms:
            servos = calibrations.read_calibration(arm.calibration) if arm.calibration else {}
            calibration |= {arm.prefix + joint: servo for joint, servo in servos.items()}
            for joint, (first, last) in _ranges(arm, servos, config.units).items():
                if arm.prefix + joint in ranges:
                    raise Refusal(f"Two arms have the joint {arm.prefix + joint}. Give each arm its own `prefix`.")
                ranges[arm.prefix + joint] = first, last
                given = arm.joints[joint].rest if joint in arm.joints else None
                rest.append(first + FOLDED.get(joint, 0.5) * (last - first) if given is None else given)
                if not min(first, last) <= rest[-1] <= max(first, last):
                    raise Refusal(f"The `rest` of {joint}, {given}, is outside its range of {first} to {last}.")
        topics = Counter(command.topic for arm in config.arms for command in arm.commands)
        if max(topics.values(), default=1) > 1:
            raise Refusal(f"The command topic {topics.most_common(1)[0][0]} is used twice. Give each its own.")
        names = [JOINTS, *config.cameras, *config.estimates]
        if twice := {name for name in names if names.count(name) > 1}:
            raise Refusal(f"Two channels are named `{min(twice)}`. Give each camera and estimate a name of its own.")
        cameras = config.cameras.items()
        channels: list[tuple[str, Camera | Estimator]] = [*cameras, *config.estimates.items()]
        rates = {JOINTS: min(arm.rate for arm in config.arms)} | {name: each.rate for name, each in channels}
        stated = {JOINTS: min((arm.max_age for arm in config.arms if arm.max_age), default=None)}
        stated |= {name: each.max_age for name, each in channels}
        offered = {name: camera.resize or camera.size for name, camera in cameras}
        sizes = {name: estimator.size for name, estimator in config.estimates.items()}
        offers = {name: _offer(name, estimator) for name, estimator in config.estimates.items()}
        return cls(
            Schema(tuple(ranges), config.rate, config.units, offered, calibration, estimates=sizes, offers=offers),
            config.units,
            config.mode,
            ranges,
            tuple(rest),
            {name: camera.size for name, camera in cameras},
            rates,
            {name: stated[name] or default_max_age(name, rate) for name, rate in rates.items()},
            config.limits.max_speed,
            config.limits.floor,
        )

    def joint_map(self) -> JointMap:
        return JointMap.between(self.ranges, self.units)

    def layout(self) -> Layout:
        degree = np.abs(self.joint_map().scale) * math.radians(1)
        return Layout(self.schema.joints, self.schema.rate, tuple(degree.tolist()), (), self.schema.estimates)

    def stamper(self) -> Stamper:
        return Stamper(self.layout(), self.sizes, self.max_age, self.rates, self.joint_map())


def sources(arm: Arm) -> dict[str, str]:
    """One arm's joints in order: the name in the schema, and the name on its topics."""
    names = list(arm.joints or calibrations.read_calibration(arm.calibration or ""))
    given = {name: joint.source for name, joint in arm.joints.items() if joint.source is not None}
    return {arm.prefix + name: str(given.get(name, name)) for name in names}


def _offer(name: str, estimator: Estimator) -> Offer:
    for query in estimator.queries:
        if not queries.is_query(query):
            raise Refusal(f"The estimate {name} offers {query!r}, which is no query. Pick from {queries.KNOWN}.")
    return Offer(estimator.queries, estimator.unit, estimator.version)


def _ranges(arm: Arm, servos: calibrations.Calibration, units: Units) -> dict[str, tuple[float, float]]:
    """Our own driver's radians follow from the calibration. Another driver's zero points cannot be guessed."""
    if arm.port and not servos:
        raise Refusal(f"The arm on {arm.port} needs `calibration`: the JSON file that lerobot-calibrate wrote.")
    known = calibrations.ranges(servos, units) if arm.port else {}
    if arm.port and arm.joints and set(arm.joints) != set(known):
        raise Refusal(f"`joints` must list all of {', '.join(known)}, as {arm.calibration} does, or none.")
    if arm.port and any(joint.range for joint in arm.joints.values()):
        raise Refusal(
            f"With `port`, each `range` comes from {arm.calibration}. Leave it out, or calibrate a narrower one."
        )
    ranges = {}
    for name in arm.joints or known:
        ends = known.get(name) or arm.joints[name].range
        if ends is None or ends[0] == ends[1]:
            raise Refusal(f"The joint {name} needs `range`: its radians on the topic at each end of its travel.")
        ranges[name] = ends
    if not ranges:
        raise Refusal("An arm needs `port` and `calibration` for our driver, or `joints` for another driver.")
    driven = [name for command in arm.commands for name in command.joints or ranges]
    if sorted(driven) != sorted(ranges):
        raise Refusal(f"`commands` must drive each of {', '.join(ranges)} once, but lists {', '.join(driven)}.")
    return ranges
