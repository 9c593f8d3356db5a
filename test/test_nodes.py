"""The nodes as processes on real rclpy, watched from their topics."""

import array
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy
from live import alive, children, cli, ros_node
from scene import NAMES

pytest.importorskip("rclpy")

from emulated import emulated
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, String

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, Contract, Step
from contract_gateway.nodes import operator
from contract_gateway.nodes.sim import SCENE_TOPIC
from contract_gateway.nodes.watcher import Watcher, travel
from contract_gateway.processes import processes
from contract_gateway.supervisor import Supervisor

SIM = CONFIGS / "sim.yaml"
PATIENCE = 60


def cause(watcher):
    last = watcher.decisions[-1] if watcher.decisions else None
    return last and (last.cause.kind if last.outcome == "hold" else "moving")


def test_the_demo_completes_the_task_and_holds_and_resumes_on_every_fault(domain, tmp_path):
    pytest.importorskip("mujoco")
    done = cli("demo", "--json", "--out", tmp_path / "out", timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert result["task_completed"]
    assert [(fault["held"], fault["resumed"]) for fault in result["faults"]] == [(True, True)] * 5
    words = ["wrist camera frozen", "nan at step 3", "asked for 500", "detector failure", "no consumer"]
    assert all(word in fault["cause"] for word, fault in zip(words, result["faults"], strict=True))
    assert {"demonstrations", "pick.gate", "report.html"} <= {path.name for path in (tmp_path / "out").iterdir()}


def test_a_run_through_dead_sensors_kills_a_stop_and_a_recovery(domain, starter):
    """Every node is told to use sim time, and nothing publishes /clock."""
    wanted = [p for p in processes(SIM) if p.name not in ("console", "recorder")]
    wanted = [replace(p, command=(*p.command, "--ros-args", "-p", "use_sim_time:=true")) for p in wanted]
    with ros_node() as node, Supervisor(wanted) as robot:
        watcher, scene = Watcher(node, load_config(SIM).arms[0]), node.node.create_publisher(String, SCENE_TOPIC, 8)

        def shows(kind):
            assert watcher.until(lambda: cause(watcher) == kind, PATIENCE), watcher.decisions[-1:]

        def goes_on():
            """On a busy machine a restart can take the ten seconds that latch."""
            while watcher.until(lambda: cause(watcher) == "moving" or watcher.decisions[-1].latched, PATIENCE):
                if cause(watcher) == "moving":
                    return
                assert "held for over 10 s" in str(watcher.decisions[-1])
                operator.call(node, "reset")
                watcher.watch(0.3)
            pytest.fail(str(watcher.decisions[-1]))

        def kill(name):
            robot.running[name].kill()
            robot.running.pop(name).wait()

        shows("moving")
        for channel in ("top", "joints"):
            scene.publish(String(data=f"unplug {channel}"))
            assert watcher.until(
                lambda c=channel: cause(watcher) == "stale" and watcher.decisions[-1].cause.channel == c, 9
            )
            scene.publish(String(data="mend"))
            goes_on()

        kill("gateway")
        shows("gateway_silent")
        watcher.watch(0.5)
        assert (len(watcher.commands) > 0, travel(watcher.commands, 0.3)) == (True, 0)
        robot.start("gateway")
        goes_on()

        assert watcher.until(lambda: np.abs(watcher.states[-1][1] - watcher.states[0][1]).max() > 0.3, PATIENCE)
        assert operator.call(node, "stop")[0]
        kill("gate")
        watcher.watch(0.3)
        watcher.decisions.clear(), watcher.commands.clear()
        robot.start("gate")
        assert watcher.until(lambda: len(watcher.decisions) > 30, PATIENCE)
        assert (cause(watcher), watcher.decisions[-1].latched, watcher.commands) == ("stopped", True, [])

        away = watcher.states[-1][1]

        def home():
            return np.abs(watcher.states[-1][1] - watcher.states[0][1])[:5].max() < 0.25

        for _ in range(20):  # a late tick on a busy machine ends a recovery, by design
            operator.call(node, "recover")
            watcher.watch(0.2)
            shows("stopped")
            if home():
                break
        assert home(), away
        assert watcher.until(lambda: cli("reset").returncode == 0, PATIENCE)
        watcher.watch(0.2)
        goes_on()
        assert np.degrees(np.abs(np.diff([command for _, command in watcher.commands], axis=0))).max() < 15

        # Each process ends cleanly on either signal, however often it comes.
        for child, number in zip(robot.running.values(), [signal.SIGINT, signal.SIGTERM] * 2, strict=True):
            child.send_signal(number), child.send_signal(signal.SIGINT)
        assert [child.wait(PATIENCE) for child in robot.running.values()] == [0] * 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_needs_only_the_simulators_config_and_leaves_no_child_behind(domain, starter, number):
    with ros_node() as node, subprocess.Popen([sys.executable, "-m", "contract_gateway", "run", SIM]) as run:
        try:
            watcher = Watcher(node, load_config(SIM).arms[0])
            assert watcher.until(lambda: watcher.commands, PATIENCE)
            started = children(run.pid)
            assert len(started) >= 4
        finally:
            run.send_signal(number)
        assert run.wait(PATIENCE) == (-number if number == signal.SIGKILL else 0)
        assert watcher.until(lambda: not any(map(alive, started)), PATIENCE if number == signal.SIGKILL else 0)


def test_best_effort_and_reliable_publishers_both_deliver_large_frames(domain, tmp_path):
    cameras = {name: {"topic": f"/{name}/image_raw"} for name in ("lossy", "reliable")}
    config = toy.write_config(tmp_path, cameras=cameras, mode="teleoperation")
    lossy, contracts = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT), []
    with ros_node() as node, Supervisor(p for p in processes(config) if p.name == "gateway"):
        node.subscribe(CONTRACT_TOPIC, Contract, contracts.append, 1)
        joints = node.node.create_publisher(JointState, "/follower/joint_states", lossy)
        pictures = [
            node.node.create_publisher(Image, f"/{n}/image_raw", q) for n, q in (("lossy", lossy), ("reliable", 1))
        ]
        frame = Image(width=640, height=480, encoding="rgb8", step=1920, data=array.array("B", [90]) * (640 * 480 * 3))
        give_up = time.monotonic() + PATIENCE
        while not contracts or min(channel.health for channel in contracts[-1].channels.values()) < 0.6:
            assert time.monotonic() < give_up, contracts and contracts[-1].channels
            joints.publish(JointState(name=NAMES, position=[0.1] * 6))
            for publisher in pictures:
                publisher.publish(frame)
            node.spin(0)
            time.sleep(0.02)
    assert set(contracts[-1].thumbnails.values()) == {bytes([90]) * 3600}


def test_the_recorder_does_not_pass_for_a_controller(domain, tmp_path):
    config, steps = toy.write_config(tmp_path, mode="teleoperation", recorder={"enabled": True}), []
    topic = load_config(config).arms[0].commands[0].topic
    with ros_node() as node, Supervisor(p for p in processes(config) if p.name != "gateway"):
        node.subscribe(DECISION_TOPIC, Step, steps.append, 1)

        def arm_is(state):
            steps.clear()
            give_up = time.monotonic() + PATIENCE
            while not node.node.count_subscribers(topic) or len(steps) < 30 or last(30) != {state}:
                assert time.monotonic() < give_up, steps[-1:]
                node.spin(0.1)

        def last(count):
            return {step.decision.certificates["arm"] for step in steps[-count:]}

        arm_is("unknown")
        node.node.create_subscription(Float64MultiArray, topic, print, 1)
        arm_is("safe")


def test_while_no_gate_runs_a_lone_publisher_moves_nothing(domain, tmp_path):
    pytest.importorskip("rustypot")
    with emulated(tmp_path) as bench, ros_node() as shell:
        wanted = [each for each in processes(bench.config, teleoperation=True) if each.name == "arm_0"]
        rival = shell.node.create_publisher(Float64MultiArray, "/follower/forward_controller/commands", 1)
        with Supervisor(wanted):
            for _ in range(600):
                time.sleep(0.05)
                if rival.get_subscription_count():
                    break
            for _ in range(20):
                rival.publish(Float64MultiArray(data=[0.3] * 6))
                time.sleep(0.05)
            assert rival.get_subscription_count() and bench.bus.log == []


def test_the_threshold_is_no_ros_parameter(domain, tmp_path, toy_gate):
    command = [sys.executable, "-m", "contract_gateway.nodes.gate", toy.write_config(tmp_path), "--gate", toy_gate]
    done = subprocess.run([*command, "--ros-args", "-p", "threshold:=9.0"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "takes no ROS parameters (threshold)" in done.stderr) == (2, True)


def test_a_refused_policy_ends_the_run_before_any_command(domain, starter, toy_gate):
    done = cli("run", SIM, "--policy", toy_gate.parent / "data")
    assert (done.returncode, "does not read top" in done.stderr) == (2, True)
    assert "Traceback" not in done.stderr
    assert "MOVING" not in done.stderr


def test_the_simulator_will_not_share_its_topics_with_another_arm(domain, starter):
    with ros_node() as node:
        node.node.create_publisher(JointState, "/follower/joint_states", 1)
        done = cli("run", SIM)
    assert (done.returncode, "Another arm publishes" in done.stderr, "MOVING" in done.stderr) == (2, True, False)


def test_ros2_launch_starts_the_simulator_and_ends_it_cleanly(domain, starter, tmp_path):
    pytest.importorskip("launch_ros")
    command = ["ros2", "launch", Path(__file__).parents[1] / "launch/sim.launch.py"]
    with ros_node() as node, subprocess.Popen(command, env=os.environ | {"ROS_LOG_DIR": str(tmp_path)}) as launch:
        try:
            watcher = Watcher(node, load_config(SIM).arms[0])
            assert watcher.until(lambda: travel(watcher.states, 1) > 10, PATIENCE)
            started = children(launch.pid)
        finally:
            launch.send_signal(signal.SIGINT)
        assert (launch.wait(PATIENCE), any(map(alive, started))) == (0, False)
