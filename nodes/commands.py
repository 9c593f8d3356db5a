"""Publishes the gate's command in the form that each of the robot's controllers takes."""

from collections.abc import Sequence

from rclpy.duration import Duration
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from contract_gateway.config import Config
from contract_gateway.nodes.shell import Shell
from contract_gateway.robot import Robot, sources

_TYPES = {"forward": Float64MultiArray, "trajectory": JointTrajectory, "joint_state": JointState}


class Commands:
    def __init__(self, shell: Shell, config: Config, robot: Robot) -> None:
        self._shell, self._units = shell, robot.joint_map()
        self._period = Duration(seconds=1 / config.rate).to_msg()
        self._outlets = []
        for arm in config.arms:
            names = sources(arm)
            for command in arm.commands:
                joints = [arm.prefix + joint for joint in command.joints] or list(names)
                columns = [robot.schema.joints.index(joint) for joint in joints]
                publisher = shell.node.create_publisher(_TYPES[command.type], command.topic, 1)
                self._outlets.append((command, publisher, columns, [names[joint] for joint in joints]))

    def send(self, values: Sequence[float]) -> None:
        radians = self._units.to_radians(values)
        for command, publisher, columns, names in self._outlets:
            positions = radians[columns].tolist()
            if command.type == "forward":
                message = Float64MultiArray(data=positions)
            elif command.type == "trajectory":  # a zero stamp means "start now"
                point = JointTrajectoryPoint(positions=positions, time_from_start=self._period)
                message = JointTrajectory(joint_names=names, points=[point])
            else:
                message = JointState(name=names, position=positions)
                message.header.stamp = self._shell.stamp()
            publisher.publish(message)

    def rivals(self) -> int:
        """How many other publishers the command topics have."""
        return sum(max(0, self._shell.node.count_publishers(command.topic) - 1) for command, *_ in self._outlets)
