"""The faults that LeRobot alone lets through, with a policy behind a fitted gate. Outcomes are read from the bus."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pytest
from live import cli
from msgspec.structs import replace

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from running import Scripted, running

from contract_gateway.link.client import LinkClient
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.processes import processes
from contract_gateway.supervisor import Supervisor
from safety_gate.errors import Refusal


@pytest.fixture(scope="module")
def policy(starter):
    return DemonstrationPolicy(starter / "demonstrations")


@pytest.fixture(scope="module")
def robot(starter, tmp_path_factory):
    with running(tmp_path_factory.mktemp("policy"), gate=starter / "pick.gate") as robot:
        yield robot


@pytest.fixture(autouse=True)
def torque_stays_on(robot):
    yield
    robot.wiring.update(top="top", wrist="wrist")
    assert all(robot.bus.torque) and not robot.torque_changes()


@contextmanager
def driving(robot, policy, spoil=lambda chunk: chunk):
    """`robot.spoil` changes each chunk on its way out."""
    robot.spoil = spoil
    spoilt = Scripted(policy.declaration, lambda seen: robot.spoil(np.array(policy.act(seen))), policy.reset)
    with robot.driven_by(spoilt):
        yield


def back_to_the_start(robot):
    robot.errand("recover", "no_session")
    robot.settles(0.1)


@contextmanager
def in_mid_task(robot, policy):
    back_to_the_start(robot)
    with driving(robot, policy):
        robot.moves(2)
        yield


def test_swapped_cameras_hold_before_the_first_motion(robot, policy):
    robot.wiring.update(top="wrist", wrist="top")
    robot.watcher.watch(0.5)
    with driving(robot, policy):
        held = robot.decides(lambda decision: decision.proposed is not None)
        robot.watcher.watch(0.3)
    assert held.outcome == "hold" and held.cause.channel in ("top", "wrist") and robot.bus.log == []


@pytest.mark.parametrize("spoil", [np.radians, np.fliplr], ids=["radians", "joints reversed"])
def test_a_policy_that_is_not_as_declared_moves_nothing(robot, policy, spoil):
    robot.holds("no_session")
    with driving(robot, policy, spoil):
        held = robot.decides(lambda decision: decision.proposed is not None)
        robot.watcher.watch(0.3)
    assert held.outcome == "hold" and robot.bus.log == []


def test_declared_units_and_joint_order_that_differ_are_refused(robot, policy):
    schema = replace(policy.declaration.schema, units="radians", joints=policy.declaration.schema.joints[::-1])
    with LinkClient() as client, pytest.raises(Refusal, match=r"(?s)joint order.*units"):
        client.hello(replace(policy.declaration, schema=schema))
    assert robot.bus.log == []


def test_a_calibration_changed_after_the_lock_is_refused(robot):
    original = robot.bench.calibration.read_text()
    changed = json.loads(original)
    changed["elbow_flex"]["homing_offset"] += 40
    robot.bench.calibration.write_text(json.dumps(changed))
    try:
        done = cli("run", robot.bench.config)
    finally:
        robot.bench.calibration.write_text(original)
    assert done.returncode == 2 and "elbow_flex changed after the gate was locked" in done.stderr
    assert robot.bus.log == []


@pytest.mark.parametrize(("value", "kind"), [(500.0, "position_limit"), (np.nan, "malformed")])
def test_an_absurd_or_nan_action_never_reaches_the_bus(robot, policy, value, kind):
    def spoil(chunk):
        chunk[3, 0] = value
        return chunk

    with in_mid_task(robot, policy):
        robot.spoil = spoil
        robot.holds(kind)
        robot.stays()
    assert np.abs(robot.goals("shoulder_pan")).max() < 45


@pytest.mark.parametrize("kind", ["frozen", "stale"])
def test_a_camera_freezes_or_stops(robot, policy, kind):
    with in_mid_task(robot, policy):
        if kind == "frozen":
            robot.wiring["top"] = None
        else:
            del robot.wiring["top"]
        assert robot.holds(kind).cause.channel == "top"
        robot.stays()


def test_the_policy_is_killed(robot, starter):
    back_to_the_start(robot)
    wanted = [each for each in processes(robot.bench.config, str(starter / "demonstrations")) if each.name == "policy"]
    with Supervisor(wanted) as server:
        robot.until(lambda: robot.decision.outcome != "hold" or server.poll() or not server.running, 90)
        robot.moves(2)
        server.running["policy"].kill()
        robot.holds("no_session")
        held = time.monotonic()
        robot.stays()
    assert robot.largest_step(held + 0.2) == 0  # nothing of its last chunk is played


def test_a_joint_that_runs_backwards_latches_within_a_few_degrees(robot, policy):
    back_to_the_start(robot)
    path = [robot.bus.positions[1]]
    robot.bus.reverse("shoulder_lift")
    with driving(robot, policy):
        robot.until(lambda: path.append(robot.bus.positions[1]) or robot.decision.latched)
        path.append(robot.stays()[1])
    held, travel = robot.decision, np.degrees(np.ptp(path))
    print(f"{held} after {travel:.1f} degrees")
    assert (held.cause.kind, held.cause.channel) == ("effect", "shoulder_lift") and travel < 15
