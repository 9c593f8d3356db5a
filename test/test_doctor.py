"""`doctor` on set-ups that are wrong in known ways. test_arm_faults.py runs it beside a healthy robot."""

import json
import threading

import numpy as np
import pytest
from live import cli, ros_node

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from emulated import emulated
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, JointState
from trajectory_msgs.msg import JointTrajectory

from contract_gateway.checkup.topics import Heard, check_timing
from contract_gateway.config import Arm
from contract_gateway.nodes.shell import image_message

CONFIG = """
mode: teleoperation
arms:
  - states: /states
    rate: 200
    max_age: 0.5
    commands: [{topic: /commands}]
    joints: {pan: {range: [-2, 2]}, lift: {range: [-2, 2]}}
cameras:
  top: {topic: /top, size: [64, 48]}
  wrist: {topic: /wirst}
"""
POLICY = """
from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.policies.base import Policy

class Other(Policy):
    print("loading")
    declaration = Declaration("other", "policy", Schema(("pan",), 30, "degrees"))

    def act(self, observation):
        raise AssertionError
"""


def test_each_mistake_in_another_stack_is_named_with_its_fix(domain, tmp_path):
    (tmp_path / "robot.yaml").write_text(CONFIG)
    with ros_node() as shell:
        node, commands = shell.node, []
        states = node.create_publisher(JointState, "/states", 1)
        top = node.create_publisher(Image, "/top", qos_profile_sensor_data)
        node.create_subscription(JointTrajectory, "/commands", commands.append, 1)

        def publish():
            while not shell.stop.wait(0.03):
                message = JointState(name=["pan", "lift_joint"], position=[45.0, 0.1])
                message.header.stamp = shell.stamp(0.7)
                states.publish(message)
                top.publish(image_message(np.full((24, 32, 3), 99, np.uint8), shell.stamp()))

        shell.background = threading.Thread(target=publish)
        shell.background.start()
        node.create_publisher(JointTrajectory, "/commands", 1)
        done = cli("doctor", tmp_path / "robot.yaml", "--json")
        shell.spin(0)

    document = json.loads(done.stdout)
    assert done.returncode == 1 and not document["ok"] and not commands
    bad = {(f["check"], f["subject"]): f for f in document["findings"] if f["level"] != "ok"}
    assert all(finding["fix"] for finding in bad.values())
    for key, words in {
        ("rate", "/states"): "`rate",
        ("clock", "/states"): "trust: arrival",
        ("joints", "/states"): "lift_joint",
        ("joints", "pan"): "radians",
        ("commands", "/commands"): "JointTrajectory",
        ("rivals", "/commands"): "/contract_gateway/test",
        ("qos", "/top"): "best effort",
        ("picture", "top"): "32x24",
        ("topic", "/wirst"): "/top",
    }.items():
        assert key in bad and words in bad[key]["detail"] + bad[key]["fix"], done.stdout


def test_with_nothing_running_it_opens_the_devices_and_writes_nothing(domain, tmp_path):
    (tmp_path / "other.py").write_text(POLICY)
    with emulated(tmp_path, videos=["top"]) as bench, emulated(tmp_path / "second") as second:
        second.bus.servos["elbow_flex"]["homing_offset"] = 5
        topics = {"prefix": "second_", "states": "/second", "commands": [{"topic": "/second_commands"}]}
        bench.configure(arms=[*bench.settings["arms"], second.settings["arms"][0] | topics])
        done = cli("doctor", bench.config, "--policy", f"{tmp_path}/other.py:Other")
        assert bench.bus.log == second.bus.log == []
    port = second.bus.port
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    for start in (
        f"ok servos {bench.bus.port}: all answer",
        f"problem servos {port}: The arm on {port} does not match its calibration file: elbow_flex",
        "ok picture top",
        "problem gate no file: A policy runs only behind a locked gate",
        f"problem handshake {tmp_path}/other.py:Other: joints:",
    ):
        assert any(line.startswith(start) for line in lines), done.stdout + done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("offset", "level"), [(0.005, "ok"), (0.06, "warning"), (0.7, "problem"), (-0.05, "warning"), (1e9, "warning")]
)
def test_a_clock_offset_is_a_problem_only_where_it_would_hold_the_arm(offset, level):
    heard = Heard(list(np.arange(60) / 60), [offset] * 60)
    assert [finding.level for finding in check_timing("/states", heard, 1.0, Arm(), 0.1)] == ["ok", level]
    assert [finding.check for finding in check_timing("/states", heard, 1.0, Arm(trust="arrival"), 0.1)] == ["rate"]
