"""What can go wrong with the arm and the nodes while someone teleoperates. Every outcome is read from the bus."""

import json
import math
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from live import cli

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from emulated import write_video
from running import Scripted, running
from std_msgs.msg import Float64MultiArray

from contract_gateway.config import CONFIGS
from contract_gateway.contract.declaration import Declaration
from contract_gateway.link.client import LinkClient
from contract_gateway.nodes.operator import call
from contract_gateway.sim.servo_bus import MIDDLE
from contract_gateway.sim.world import REST
from safety_gate.kinematics import tip_height

RAISED = np.array([0.0, -55.0, 43.0, 55.0, -87.0, 0.0])  # degrees, and the gripper shut
FLOOR = 0.02
SEGMENT = int(re.search(r"<segment_size>(\d+)", (CONFIGS / "fastdds_host_only.xml").read_text())[1]) / 1e6


def with_full_size_cameras(bench):
    video = str(write_video(bench.config.with_name("full.avi"), (640, 480), frames=15))
    topics = {"top": "/top/image_raw", "wrist": "/wrist/image_raw/compressed"}
    bench.configure(cameras={name: {"topic": topic, "device": video, "max_age": 0.5} for name, topic in topics.items()})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Its config says `mode: policy` and has no gate, so it runs only as `record.launch.py` starts it."""
    with running(tmp_path_factory.mktemp("arm"), with_full_size_cameras, limits={"floor": FLOOR}) as robot:
        with LinkClient() as client:
            robot.declaration = Declaration("hand", "teleoperation", client.describe().schema)
        robot.watcher.watch(0.2)
        robot.at_start = list(robot.bus.log)
        yield robot


@pytest.fixture
def robot(shared):
    """In mid-motion. `robot.lead` gives the leader's pose from the follower's."""
    heading = [1]

    def swing(joints):
        heading[0] = -math.copysign(1, joints[0]) if abs(joints[0]) > 20 else heading[0]
        return [joints[0] + 5 * heading[0], *RAISED[1:]]

    shared.lead = swing
    shared.since = time.monotonic()
    with shared.driven_by(Scripted(shared.declaration, lambda seen: [shared.lead(seen.joints)] * 3)):
        shared.order("reset")
        shared.until(lambda: np.abs(np.degrees(shared.bus.positions) - RAISED)[1:5].max() < 5)
        shared.moves()
        yield shared


@pytest.fixture(autouse=True)
def torque_never_changes(shared, request):
    since = time.monotonic()
    yield
    assert "release" in request.node.name or not shared.torque_changes(since)


def test_starting_writes_no_goal_and_leaves_the_torque_alone(shared):
    assert shared.at_start == []


def test_doctor_finds_a_running_robot_healthy_and_moves_nothing(shared):
    done = cli("doctor", shared.bench.config, "--teleoperation", "--json")
    findings = json.loads(done.stdout)["findings"]
    passed = {(each["check"], each["subject"]) for each in findings if each["level"] == "ok"}
    assert {"topic", "joints", "commands", "picture", "gate", "link"} <= {check for check, _ in passed}
    assert {("picture", "top"), ("picture", "wrist")} <= passed
    # Rates and ages depend on what else this machine is doing.
    assert {each["check"] for each in findings if each["level"] == "problem"} <= {"rate", "clock"}
    assert shared.bus.log == []


def test_a_silent_bus_holds_and_the_arm_goes_on_when_it_is_back(robot):
    robot.bus.silent = True
    held = robot.holds("invalid")
    robot.stays()
    robot.bus.silent = False
    assert "Servo bus" in held.cause.detail
    robot.moves()
    assert robot.largest_step(robot.since) < 13


def test_fresh_stamps_on_positions_that_never_change_latch(robot):
    robot.bus.frozen = True
    pan = np.degrees(robot.bus.positions[0])
    robot.lead = lambda joints: [pan + 25, *RAISED[1:]]
    held = robot.holds("stall")
    robot.bus.frozen = False
    robot.stays()
    assert held.latched and robot.decision.latched and held.cause.channel == "shoulder_pan"


def test_a_blocked_joint_backs_off_and_latches(robot):
    with robot.bus.lock:
        robot.bus.world.jam("shoulder_pan")
        blocked = robot.bus.positions[0]
    robot.lead = lambda joints: [np.degrees(blocked + 0.4), *RAISED[1:]]
    held = robot.holds("stall")
    robot.until(lambda: abs(np.degrees(robot.bus.goals[0] - blocked)) < 2)
    with robot.bus.lock:
        robot.bus.world.jam("shoulder_pan", False)
    assert abs(np.degrees(robot.stays()[0] - blocked)) < 3
    assert held.latched and held.cause.channel == "shoulder_pan"


def test_an_overload_bit_latches(robot):
    def overloaded():
        robot.bus.overload("elbow_flex")  # each goal clears it
        return robot.decision.cause and robot.decision.cause.kind == "overload"

    robot.until(overloaded)
    robot.bus.overload("elbow_flex", False)
    robot.stays()
    assert robot.decision.latched and robot.decision.cause.channel == "elbow_flex"


def test_a_gripper_on_an_object_and_a_joint_far_behind_a_fast_command_are_no_stall(robot):
    robot.lead = lambda joints: [-40, *RAISED[1:5], 40]
    robot.until(lambda: robot.bus.positions[0] < math.radians(-35) and robot.bus.positions[5] > -0.3)
    with robot.bus.lock:
        robot.bus.world.jam("gripper")
    robot.lead = lambda joints: [40, *RAISED[1:]]
    robot.until(lambda: robot.bus.overload("gripper") or robot.bus.positions[0] > math.radians(35))
    robot.watcher.watch(0.7)
    squeeze = np.degrees(robot.bus.positions - robot.bus.goals)[5]
    with robot.bus.lock:
        robot.bus.world.jam("gripper", False)
    assert squeeze > 25 and not robot.decision.latched


def test_legal_angles_that_go_through_the_table_are_held(robot):
    through = np.array([0.0, 40.0, 20.0, 55.0, -87.0, 0.0])
    assert tip_height(np.radians(through[:5])) < -0.02
    robot.lead = lambda joints: through
    robot.holds("workspace")
    assert tip_height(robot.stays()[:5]) > FLOOR
    assert robot.goals("shoulder_lift", robot.since).max() < -40


def test_a_second_publisher_latches_and_its_commands_never_reach_the_servos(robot):
    rival = robot.shell.node.create_publisher(Float64MultiArray, "/follower/forward_controller/commands", 1)
    try:
        robot.holds("second_publisher")
        pose = robot.settles()
        for _ in range(10):
            rival.publish(Float64MultiArray(data=[1.0] * 6))
            robot.watcher.watch(0.03)
        assert np.degrees(abs(robot.bus.positions - pose)).max() < 1
    finally:
        robot.shell.node.destroy_publisher(rival)


def test_release_parks_first_and_reset_goes_on(robot):
    accepted, words = call(robot.shell, "arm_0/release")
    assert not accepted and "not parked" in words

    with robot.bus.lock:  # short of a stall, so the gate says parked although the arm is not there
        robot.bus.world.jam("elbow_flex")
        short = np.degrees(REST - MIDDLE - robot.bus.positions)[2]
    assert 8 < short < 12
    robot.errand("park", "parked")
    accepted, words = call(robot.shell, "arm_0/release")
    assert not accepted and "elbow_flex" in words and not robot.torque_changes()
    with robot.bus.lock:
        robot.bus.world.jam("elbow_flex", False)

    robot.until(lambda: "torque is off" in cli("release").stdout)  # any hold on the way leaves the torque on
    released = robot.torque_changes()[0].time
    for column, joint in enumerate(list(robot.bus.servos)[:5]):
        assert robot.goals(joint)[-1] == pytest.approx(np.degrees(REST - MIDDLE)[column], abs=0.2)
    robot.settles()
    assert not any(robot.bus.torque) and not robot.goals("gripper", released).size

    fallen = np.degrees(robot.bus.positions)
    robot.order("reset")
    robot.until(lambda: all(robot.bus.torque))
    assert robot.goals("shoulder_lift", released)[0] == pytest.approx(fallen[1], abs=2)
    robot.moves()


def test_the_nodes_import_no_torch_and_stay_under_150_mb(shared):
    assert set(shared.nodes.running) == {"arm_0", "camera_0", "camera_1", "gateway", "gate"}
    for name, child in shared.nodes.running.items():
        assert "torch" not in Path(f"/proc/{child.pid}/maps").read_text(), name
        status = Path(f"/proc/{child.pid}/status").read_text()
        peak, mapped = (int(re.search(rf"{key}:\s*(\d+)", status)[1]) * 1024 / 1e6 for key in ("VmHWM", "RssShmem"))
        # Pages of a camera node's segment count again in whoever has read them, although they exist only once.
        borrowed = mapped - SEGMENT
        print(f"{name}: {peak:.0f} MB, of which {borrowed:.0f} MB are other nodes' shared memory")
        assert peak - borrowed < 150, name


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        ("arm_0", "SIGINT SIGINT"),
        ("arm_0", "SIGKILL"),
        ("camera_0", "SIGTERM"),
        ("gateway", "SIGKILL"),
        ("gate", "SIGINT"),
        ("gate", "SIGKILL"),
    ],
)
def test_a_node_ends_in_mid_motion_and_starts_again(robot, name, signals):
    child, grip, since = robot.nodes.running[name], robot.bus.goals[5], time.monotonic()
    for each in signals.split():
        child.send_signal(signal.Signals[each])
    robot.until(lambda: child.poll() is not None)
    assert child.returncode == (-9 if signals == "SIGKILL" else 0)
    pose = np.degrees(robot.stays())
    assert np.abs(pose - RAISED)[1:5].max() < 5
    robot.nodes.start(name)
    robot.until(lambda: not (robot.decision.latched and call(robot.shell, "reset")) and moved(robot, pose))
    assert robot.largest_step(since) < 13
    assert robot.bus.goals[5] == grip and np.ptp(robot.goals("gripper", robot.since)[-20:]) == 0


def moved(robot, pose):
    return abs(np.degrees(robot.bus.positions[0]) - pose[0]) > 4
