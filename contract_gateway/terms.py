"""A robot and its gate file, checked against each other. The gateway and the gate are both built from this."""

import hashlib
import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from contract_gateway.config import Config
from contract_gateway.contract import handshake
from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.units import JointMap
from contract_gateway.recordings.gate_file import GateFile, read_gate
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal
from safety_gate.gate import Gate
from safety_gate.limits import Limits, Workspace
from safety_gate.model import GateModel

ARM_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")


@dataclass(frozen=True)
class Terms:
    robot: Robot
    gate: GateFile | None = None

    def __post_init__(self) -> None:
        if self.robot.mode == "teleoperation":
            if self.gate:
                raise Refusal("Teleoperation mode takes no gate file. Leave it out, or set `mode: policy`.")
        elif self.gate is None:
            raise Refusal("A policy runs only behind a locked gate. Pass a gate file, or set `mode: teleoperation`.")
        elif differences := list(handshake.gate_differences(self.robot.schema, self.gate.provenance.schema)):
            raise Refusal(handshake.listed(f"{self.gate.path} was not fitted for this robot", differences))

    @classmethod
    def from_config(cls, config: Config) -> "Terms":
        return cls(Robot.from_config(config), read_gate(config.gate) if config.gate else None)

    @property
    def agreement(self) -> str:
        """Equal in two processes only if they run the same robot behind the same gate."""
        return hashlib.sha256(msgspec.json.encode((self.robot, self.gate and self.gate.digest))).hexdigest()[:16]

    def differences(self, consumer: Declaration) -> list[str]:
        found = []
        if self.gate and (whole := handshake.completed(consumer, self.gate.provenance.schema)) != consumer:
            if not handshake.same_data(self.gate.model.layout, self.gate.provenance.statistics, consumer.statistics):
                found.append(handshake.UNPROVEN)
            consumer = whole
        found += handshake.consumer_differences(self.robot.schema, self.robot.mode, consumer)
        if self.gate and consumer.statistics:
            layout, ours = self.gate.model.layout, self.gate.provenance.statistics
            found += handshake.statistics_differences(layout, ours, consumer.statistics)
        return found

    def new_gate(self) -> Gate:
        robot = self.robot
        rest = robot.joint_map().from_radians(robot.rest)
        return Gate(self.narrowed(), robot.mode, self.agreement, robot.max_age, rest)

    def narrowed(self) -> GateModel:
        """The gate file's limits, narrowed by the arm's own range and by the config."""
        robot, units = self.robot, self.robot.joint_map()
        ends = units.from_radians(np.transpose(list(robot.ranges.values())))
        low, high, rest = ends.min(axis=0), ends.max(axis=0), units.from_radians(robot.rest)
        if self.gate:
            model = self.gate.model
        else:
            model = GateModel(robot.layout(), Limits.of_range(robot.layout(), low, high), rest)
        limits = replace(model.limits, low=model.limits.low.clip(low, high), high=model.limits.high.clip(low, high))
        if robot.max_speed:
            speed = robot.max_speed / robot.schema.rate * np.array(model.layout.degree)
            limits = replace(limits, speed=np.minimum(limits.speed, speed))
        if robot.floor is not None:
            space = workspace(robot.ranges, units, robot.floor)
            if space is None:
                raise Refusal(f"`limits: floor:` needs an SO-101's joints: {', '.join(ARM_JOINTS)}.")
            limits = replace(limits, workspace=space)
        narrowed = replace(model, limits=limits, start=model.start.clip(low, high))
        if self.gate:
            narrowed.lock(model.calibration)
        return narrowed


def workspace(ranges: dict[str, tuple[float, float]], units: JointMap, floor: float = 0.0) -> Workspace | None:
    """For the SO-101 arms among these joints. The kinematic model's zero is the middle of each range."""
    joints = list(ranges)
    prefixes = [joint.removesuffix(ARM_JOINTS[0]) for joint in joints if joint.endswith(ARM_JOINTS[0])]
    arms = tuple(
        tuple(joints.index(prefix + name) for name in ARM_JOINTS)
        for prefix in prefixes
        if all(prefix + name in ranges for name in ARM_JOINTS)
    )
    degrees = JointMap.between(ranges, "degrees")
    zero, one = (degrees.from_radians(units.to_radians(np.full(len(joints), value))) for value in (0.0, 1.0))
    return Workspace(floor, arms, (one - zero) * math.radians(1), zero * math.radians(1)) if arms else None
