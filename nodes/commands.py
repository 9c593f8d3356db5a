"""Sends the gate's command in the form that each of the robot's controllers takes."""

import importlib
import math
import time
from collections.abc import Sequence
from typing import Any

from rclpy.duration import Duration
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from contract_gateway.config import Command, Config
from contract_gateway.nodes.shell import PREFIX, Shell
from contract_gateway.robot import Robot, sources
from safety_gate.errors import Refusal

MESSAGES = {"forward": Float64MultiArray, "trajectory": JointTrajectory, "joint_state": JointState}
ACTIONS = {"gripper_action": "GripperCommand", "parallel_gripper_action": "ParallelGripperCommand"}
REPEAT = 1.0  # seconds after which a goal is sent again, for a controller that rejected it or has restarted


class Commands:
    def __init__(self, shell: Shell, config: Config, robot: Robot) -> None:
        self._units = robot.joint_map()
        self._outlets: list[tuple[_Topic | _Action, list[int]]] = []
        for arm in config.arms:
            sourced = sources(arm)
            for command in arm.commands:
                joints = [arm.prefix + joint for joint in command.joints] or list(sourced)
                names = [sourced[joint] for joint in joints]
                outlet = (
                    _Action(shell, command, names)
                    if command.type in ACTIONS
                    else _Topic(shell, command, names, 1 / config.rate)
                )
                self._outlets.append((outlet, [robot.schema.joints.index(joint) for joint in joints]))

    def send(self, values: Sequence[float]) -> None:
        radians = self._units.to_radians(values)
        for outlet, columns in self._outlets:
            outlet.send(radians[columns].tolist())

    def rivals(self) -> int:
        """How many others publish on the command topics, or are clients of the actions."""
        return sum(max(0, outlet.senders() - 1) for outlet, _ in self._outlets)

    def unheard(self) -> str:
        """A topic or action that no controller listens on, if there is one."""
        return next((outlet.command.topic for outlet, _ in self._outlets if not outlet.heard()), "")


class _Topic:
    def __init__(self, shell: Shell, command: Command, names: list[str], period: float) -> None:
        self._shell, self.command, self._names = shell, command, names
        self._period = Duration(seconds=period).to_msg()
        self._publisher = shell.node.create_publisher(MESSAGES[command.type], command.topic, 1)

    def send(self, positions: list[float]) -> None:
        if self.command.type == "forward":
            message = Float64MultiArray(data=positions)
        elif self.command.type == "trajectory":  # a zero stamp means "start now"
            point = JointTrajectoryPoint(positions=positions, time_from_start=self._period)
            message = JointTrajectory(joint_names=self._names, points=[point])
        else:
            message = JointState(name=self._names, position=positions)
            message.header.stamp = self._shell.stamp()
        self._publisher.publish(message)

    def senders(self) -> int:
        return int(self._shell.node.count_publishers(self.command.topic))

    def heard(self) -> bool:
        """By anyone but our recorder."""
        if (count := self._publisher.get_subscription_count()) != 1:
            return bool(count)
        readers = self._shell.node.get_subscriptions_info_by_topic(self.command.topic)
        return any((each.node_namespace, each.node_name) != (PREFIX, "recorder") for each in readers)


class _Action:
    """Each goal replaces the one before. None is ever cancelled: the controller would let go of what it holds."""

    def __init__(self, shell: Shell, command: Command, names: list[str]) -> None:
        from rclpy.action import ActionClient

        self._node, self.command, self._names = shell.node, command, names
        self._type = action_type(command)
        self._client = ActionClient(shell.node, self._type, command.topic)
        self._sent: list[float] = []
        self._sent_at = -math.inf
        self._answer: Any = None

    def send(self, positions: list[float]) -> None:
        """Never waits. The gate repeats its command, so one that is skipped here goes out on a later tick."""
        now = time.monotonic()
        due = now - self._sent_at > REPEAT or (positions != self._sent and self._answer.done())
        if not (due and self._client.server_is_ready()):
            return
        goal = self._type.Goal()
        if self.command.type == "gripper_action":
            goal.command.position = positions[0]
        else:
            goal.command.name, goal.command.position = self._names, positions
        self._answer, self._sent, self._sent_at = self._client.send_goal_async(goal), positions, now

    def senders(self) -> int:
        return int(self._node.count_subscribers(feedback_topic(self.command)))

    def heard(self) -> bool:
        return bool(self._client.server_is_ready())


def feedback_topic(command: Command) -> str:
    """An action's server publishes on it, and each client subscribes."""
    return f"{command.topic}/_action/feedback"


def action_type(command: Command) -> Any:
    """control_msgs comes only with a ROS installation, so only a config with an action imports it."""
    name = ACTIONS[command.type]
    if len(command.joints) != 1:
        raise Refusal(f"The action {command.topic} drives one joint. Give it `joints: [gripper]`.")
    try:
        return getattr(importlib.import_module("control_msgs.action"), name)
    except (ImportError, AttributeError):
        raise Refusal(
            f"The action {command.topic} needs {name} from control_msgs, which this Python does not have. "
            "Install ros-$ROS_DISTRO-control-msgs, and run in the ROS environment of the controller."
        ) from None
