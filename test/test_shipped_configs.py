"""Each shipped config, against the topics, names and units of the stack that it is for."""

import math
import time
from importlib.util import find_spec

import numpy as np
import pytest
from live import own_domain, ros_node
from msgspec.structs import replace

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.intake import Intake
from contract_gateway.nodes.commands import ACTIONS, Commands
from contract_gateway.robot import Robot
from contract_gateway.sim.servo_bus import ServoBus
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal

PLAIN = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
ROSETTA = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_pitch", "wrist_roll", "wrist_yaw"]
DEGREES = [10.0, -20.0, 30.0, 40.0, -50.0, 25.0]  # the gripper's is percent
ARM = np.radians(DEGREES[:5])
OURS = [*ARM, -0.479]  # a quarter open, from the middle of the emulated gripper's range

# By config: the gate's command, and each topic's message type, joint names and radians.
EXPECTED = {
    "so101": (DEGREES, {"/follower/forward_controller/commands": (Float64MultiArray, None, OURS)}),
    "two_arms": (
        [*DEGREES, 0, 0, 0, 0, 0, 50],
        {
            "/left/forward_controller/commands": (Float64MultiArray, None, OURS),
            "/right/forward_controller/commands": (Float64MultiArray, None, [0] * 6),
        },
    ),
    "so101_ros_physical_ai": (OURS, {"/follower/forward_controller/commands": (Float64MultiArray, None, OURS)}),
    "so101_ros_physical_ai_trajectory": (
        OURS,
        {"/follower/trajectory_controller/joint_trajectory": (JointTrajectory, PLAIN, OURS)},
    ),
    "ros2_so_arm": (
        DEGREES,
        {"/forward_position_controller/commands": (Float64MultiArray, None, ARM - [0, 0, 0.075, 0, 0])},
    ),
    "so101_ros2": (DEGREES, {"/follower/arm_controller/joint_trajectory": (JointTrajectory, PLAIN[:5], ARM)}),
    "so101_ros2_bridge": (DEGREES, {"/follower/joint_commands": (Float64MultiArray, None, [*ARM, math.pi / 4])}),
    "lerobot_ros": (
        DEGREES,
        {
            "/arm_controller/joint_trajectory": (JointTrajectory, list("12345"), ARM - [0, 0, 0.087, 0, 0]),
            "/gripper_controller/joint_trajectory": (JointTrajectory, ["6"], [1.74533 / 4]),
        },
    ),
    "rosetta": (DEGREES, {"/leader_arm/joint_states": (JointState, ROSETTA, np.radians(DEGREES))}),
}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, own_domain(patch, home), ros_node() as running, ServoBus() as bus:
        patch.setenv("HOME", str(home))
        for name in ("my_follower", "my_follower_left", "my_follower_right"):
            bus.write_calibration(home / f".cache/huggingface/lerobot/calibration/robots/so_follower/{name}.json")
        yield running


def shipped(name):
    config = load_config(CONFIGS / f"{name}.yaml", teleoperation=True)
    return config, Robot.from_config(config)


def repeat(shell, action, until):
    give_up = time.monotonic() + 20
    while not until():
        assert time.monotonic() < give_up
        action()
        for _ in range(10):
            shell.spin(0.003)


def test_every_config_for_a_real_arm_is_covered(shell):
    assert {path.stem for path in CONFIGS.glob("*.yaml") if load_config(path).sim is None} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_command_arrives_as_the_stack_takes_it(shell, name):
    (config, robot), (command, expected), got = shipped(name), EXPECTED[name], {}
    Terms(robot).new_gate()
    arms = [replace(arm, commands=tuple(c for c in arm.commands if c.type not in ACTIONS)) for arm in config.arms]
    commands = Commands(shell, replace(config, arms=tuple(arms)), robot)
    for topic, (kind, *_) in expected.items():
        shell.node.create_subscription(kind, topic, lambda message, topic=topic: got.update({topic: message}), 1)
    repeat(shell, lambda: commands.send(command), lambda: len(got) == len(expected))

    for topic, (kind, names, radians) in expected.items():
        message = got[topic]
        if kind is JointTrajectory:
            (point,) = message.points
            assert message.header.stamp.sec == 0 and point.time_from_start.nanosec == pytest.approx(1e9 / 30)
            sent = message.joint_names, point.positions
        else:
            sent = (message.name, message.position) if kind is JointState else (None, message.data)
        assert sent[0] == names and list(sent[1]) == pytest.approx(list(radians), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "names"),
    [("ros2_so_arm", [f"{joint}_joint" for joint in PLAIN]), ("lerobot_ros", list("123456")), ("rosetta", ROSETTA)],
)
def test_other_joint_names_are_read_in_any_order(name, names):
    config, robot = shipped(name)
    stamper, radians = robot.stamper(), robot.joint_map().to_radians(DEGREES).tolist()
    Intake(config, stamper).take(config.arms[0].states, JointState(name=names[::-1], position=radians[::-1]), 1, 1)
    assert stamper.stamp(1)[1] == pytest.approx(DEGREES)


@pytest.mark.skipif(find_spec("control_msgs") is not None, reason="control_msgs is installed")
def test_an_action_without_control_msgs_is_refused(shell):
    with pytest.raises(Refusal, match="control-msgs"):
        Commands(shell, *shipped("so101_ros2"))


@pytest.mark.parametrize(
    ("name", "kind", "action", "span"),
    [
        ("so101_ros2", "GripperCommand", "/follower/gripper_controller/gripper_cmd", math.pi),
        ("ros2_so_arm", "ParallelGripperCommand", "/gripper_controller/gripper_cmd", 1.0),
    ],
)
def test_a_gripper_action_gets_each_new_position_once(shell, name, kind, action, span):
    kind = getattr(pytest.importorskip("control_msgs.action"), kind)
    from rclpy.action import ActionClient, ActionServer

    def execute(goal):
        goals.append(np.ravel(goal.request.command.position).item())
        goal.succeed()
        return kind.Result()

    goals, commands = [], Commands(shell, *shipped(name))
    commands.send(DEGREES)  # the controller is not there yet
    ActionServer(shell.node, kind, action, execute)
    repeat(shell, lambda: commands.send(DEGREES), lambda: goals)
    for _ in range(5):
        commands.send(DEGREES)
    repeat(shell, lambda: commands.send([*DEGREES[:5], 75]), lambda: goals[-1] > span / 2)
    assert goals[0] == pytest.approx(span / 4, abs=1e-4) and goals[-1] == pytest.approx(0.75 * span, abs=1e-4)
    assert len(goals) <= 3  # one may have been repeated after a second

    rivals = commands.rivals()
    ActionClient(shell.node, kind, action)
    repeat(shell, lambda: None, lambda: commands.rivals() == rivals + 1)
