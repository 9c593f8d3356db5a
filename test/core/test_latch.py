"""Holds that wait for an operator, and the ways out of them."""

import math
from dataclasses import replace as altered

import numpy as np
import pytest
from msgspec.structs import replace
from scene import FRESH, HAND, LIMITS, POLICY, START, Scene, moved

from safety_gate.events import Followed, Relatched, Rivals, Unheard
from safety_gate.kinematics import tip_height
from safety_gate.limits import Workspace

DEAD = replace(FRESH, age=9.0)
REST = np.array([0.0, -50.0, 50.0, 20.0, 0.0, 60.0])


@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize(("ticks", "latched"), [(295, False), (305, True), (9000, True)])
def test_a_camera_that_comes_back_after_ten_seconds_needs_a_reset(ticks, latched, started):
    scene = Scene().running() if started else Scene()
    scene.channels["wrist"] = DEAD
    scene.run(ticks)
    refused = scene.order("reset")
    assert ("wrist" in refused.refusal, refused.latched) == (latched, latched)
    scene.channels["wrist"] = FRESH
    decision = scene.tick(START)
    assert (decision.outcome == "hold", decision.latched) == (latched, latched)
    if latched:
        assert "held for over 10 s. wrist stale" in str(decision)
        assert not scene.order("reset", START).latched
        assert scene.tick(START).outcome == "execute"


@pytest.mark.parametrize(("session", "goodbye", "latched"), [(None, 0, True), (None, 1, False), (POLICY, 0, True)])
def test_a_policy_that_dies_or_hangs_latches_and_one_that_says_goodbye_does_not(session, goodbye, latched):
    scene = Scene().running()
    scene.session, scene.episode = session, goodbye
    scene.run(320)
    scene.session = replace(POLICY, id="two")
    assert scene.tick(START).latched == latched


@pytest.mark.parametrize("session", [None, POLICY])
def test_waiting_for_the_first_proposal_never_latches(session):
    scene = Scene()
    scene.session = session
    scene.run(400)
    scene.session = POLICY
    assert scene.tick(START).outcome == "execute"


def test_a_teleoperator_may_pause():
    scene = Scene("teleoperation").running()
    scene.run(10)
    scene.channels["wrist"] = DEAD
    scene.tick()
    scene.channels["wrist"] = FRESH
    scene.run(400)
    assert scene.tick(START).outcome == "execute"


def test_a_link_that_keeps_reconnecting_does_not_put_off_the_latch():
    scene = Scene().running()
    scene.channels["wrist"] = DEAD
    for number in range(4):
        scene.session = replace(POLICY, id=str(number))
        scene.run(90)
    assert scene.decisions[-1].latched


@pytest.mark.parametrize(("between", "holds", "latched"), [(5, 5, False), (5, 6, True), (61, 9, False)])
def test_flapping_latches(between, holds, latched):
    scene = Scene().running()
    for _ in range(holds):
        scene.run(between, START)
        last = scene.run(2, moved(START, 0, 500))[-1]
    assert (last.latched, last.cause.kind == "flapping") == (latched, latched)


def test_a_slow_policy_that_stops_and_goes_is_not_flapping():
    scene = Scene()
    for _ in range(20):
        scene.tick(START), scene.run(6)
    assert scene.tick(START).outcome == "execute"


def test_a_stop_survives_a_restart_and_a_new_session():
    scene = Scene().running()
    assert str(scene.order("stop", moved(START, 0, 1))) == "HOLD (latched)  stopped by the operator. Reset to go on."
    restarted = Scene()
    restarted.tick(START, Relatched(scene.gate.latch))
    restarted.session = replace(POLICY, id="two")
    assert {(d.cause.kind, d.command) for d in restarted.run(5, START)} == {("stopped", None)}
    restarted.order("reset")
    assert restarted.tick(START).outcome == "execute"


def test_a_reset_with_nothing_latched_disturbs_nothing():
    decision = Scene().running().order("reset", START)
    assert (decision.outcome, decision.refusal) == ("execute", "")


def test_a_second_publisher_latches_and_must_go_before_a_reset():
    scene = Scene().running()
    assert scene.tick(START, Rivals(1)).cause.kind == "second_publisher"
    assert all("other node" in scene.order(order).refusal for order in ("reset", "recover", "park"))
    assert scene.tick(START, Rivals(0)).latched
    assert not scene.order("reset").latched


def test_nothing_is_sent_until_a_controller_listens():
    scene = Scene()
    held = scene.tick(moved(START, 0, 9), Unheard("/commands"))
    assert (held.command, held.cause.kind, held.certificates["arm"]) == (None, "no_controller", "unknown")
    assert "no controller listens on /commands" in scene.order("recover").refusal
    assert scene.tick(moved(START, 0, 9), Unheard("")).command[0] == pytest.approx(0.4)


@pytest.mark.parametrize(("error", "latched"), [(11.9, False), (23.0, True)])
def test_a_joint_that_makes_no_progress_backs_off_and_latches(error, latched):
    scene = Scene().running()
    scene.follow[2] = 0.0
    decisions = scene.run(40, moved(START, 2, error))
    assert (decisions[13].latched, decisions[17].latched) == (False, latched)
    if latched:
        assert (decisions[-1].cause.kind, decisions[-1].cause.channel) == ("stall", "elbow_flex")
        assert decisions[-1].command == tuple(START)


def test_constant_positions_under_swinging_commands_latch():
    scene = Scene("teleoperation").running()
    scene.follow[:] = 0.0
    assert [scene.tick(moved(START, 0, 20 * math.sin(tick / 4))) for tick in range(45)][-1].cause.kind == "stall"


def test_a_closed_gripper_and_a_joint_far_behind_are_no_stall():
    scene = Scene("teleoperation").running()
    scene.follow[5], scene.follow[0], scene.overloaded = 0.0, 0.01, ("gripper", "no such joint")
    assert "hold" not in {d.outcome for d in scene.run(60, moved(moved(START, 5, -40), 0, 90))}


def test_an_overloaded_servo_backs_off_once_and_latches_until_it_clears():
    scene = Scene().running()
    scene.follow[1] = 0.0
    scene.run(3, moved(START, 1, 5))
    scene.overloaded = ("shoulder_lift",)
    assert scene.tick(START).command == tuple(START)
    scene.position[1] -= 20
    assert (scene.tick().command, scene.order("reset").latched) == (tuple(START), True)
    scene.overloaded = ()
    assert not scene.order("reset").latched


def test_an_overload_before_any_command_sends_nothing():
    scene = Scene()
    scene.overloaded = ("elbow_flex",)
    assert (scene.tick(START).command, scene.gate.latch.kind) == (None, "overload")


def strange(scene):
    """Held, and latched, in a pose that the scorer dislikes."""
    scene.dial.answer = lambda steps: np.array([[abs(steps.states[-1, 0]) / 40, 0.0]])
    scene.running().sweep(5, 4, joint=5)
    scene.sweep(30, 3)
    assert scene.run(310, START)[-1].latched
    return scene


def test_recover_brings_the_arm_back_slowly_and_the_run_goes_on():
    scene = strange(Scene())
    scene.order("reset")
    assert scene.tick(START).outcome == "hold"
    scene.decisions.clear()
    first = scene.order("recover")
    assert (first.errand, first.outcome, first.refusal) == ("recover", "limit", "")
    while scene.decisions[-1].errand:
        scene.episode += 1
        scene.tick(moved(START, 0, 80))
    commands = np.array([d.command for d in scene.decisions])
    assert np.abs(scene.steps()).max() == pytest.approx(1.0)
    assert commands[-1] == pytest.approx(START)
    assert (commands[commands[:, 0] > 1e-6, 5] == START[5] + 20).all()  # the gripper waits for the arm
    assert scene.run(3, START)[-1].outcome == "execute"


def test_a_sensor_fault_or_a_stop_ends_a_recovery_for_good():
    for interrupt in ("sensor", "stop"):
        scene = strange(Scene())
        scene.order("recover"), scene.run(5)
        scene.channels["wrist"] = DEAD if interrupt == "sensor" else FRESH
        scene.order("stop") if interrupt == "stop" else scene.tick()
        scene.channels["wrist"] = FRESH
        assert {(d.outcome, d.latched, d.errand) for d in scene.run(5, START)} == {("hold", True, "")}


def test_recover_does_not_lift_an_operators_stop():
    scene = Scene().running()
    scene.sweep(5)
    scene.order("stop"), scene.order("recover")
    last = scene.run(20, moved(START, 0, 3))[-1]
    assert (last.cause.kind, last.command) == ("stopped", pytest.approx(tuple(START)))


@pytest.mark.parametrize("stopped", [False, True])
def test_parking_does_not_let_recover_lift_an_operators_stop(stopped):
    scene = Scene(rest=REST).running()
    scene.order("stop") if stopped else None
    scene.order("park")
    assert scene.run(40)[-1].cause.kind == "parked"
    scene.order("recover"), scene.run(40)
    assert scene.run(3, START)[-1].outcome == ("hold" if stopped else "execute")


def test_after_recover_a_teleoperator_may_drive_a_policys_gate_for_that_session():
    scene = strange(Scene())
    scene.session = HAND
    assert scene.tick(START).outcome == "hold"
    scene.order("recover")
    assert scene.run(30, moved(START, 0, 60))[-1].outcome == "execute"
    scene.session = replace(HAND, id="another")
    assert scene.tick(START).cause.kind == "handshake"


def test_park_needs_only_the_joints_keeps_the_grip_and_ends_latched():
    assert "no rest pose" in Scene().order("park").refusal
    scene = Scene(rest=REST).running()
    scene.channels["joints"] = DEAD
    assert "joints" in scene.order("park").refusal
    scene.channels["joints"], scene.channels["wrist"] = FRESH, DEAD
    assert "wrist" in scene.order("recover").refusal
    scene.order("park")
    assert scene.gate.latch.kind == "stopped"  # a restart on the way does not hand the arm back to the policy
    last = scene.run(30, START)[-1]
    assert (last.cause.kind, last.latched) == ("parked", True)
    assert last.command == pytest.approx((*REST[:5], START[5]))


@pytest.mark.parametrize("order", ["recover", "park"])
def test_an_errand_just_after_a_restart_keeps_the_grip(order):
    scene = Scene(rest=REST)
    scene.position[0], scene.follow[5] = 30.0, 0.0  # raised, and closed on an object
    assert {d.command[5] for d in [scene.order(order), *scene.run(20)]} == {START[5] - 6}


def test_an_errand_goes_round_the_floor_or_stops_above_it():
    def park(rest, floor):
        space = Workspace(floor, ((0, 1, 2, 3, 4),), np.full(6, math.radians(1)), np.zeros(6))
        scene = Scene(rest=rest, limits=altered(LIMITS, workspace=space))
        scene.order("park"), scene.run(200)
        lowest = tip_height(np.radians([d.command[:5] for d in scene.decisions])).min()
        return scene.decisions[-1].cause.kind, lowest >= floor

    floor = float(tip_height(np.radians(START[:5]))) - 0.01
    assert park(np.array([0.0, 0.0, -40.0, 100.0, 0.0, 0.0]), floor) == ("parked", True)
    assert park(moved(START, 1, 30), floor) == ("workspace", True)
    folded = np.array([0.0, -102.8, 94.7, 72.2, 0.0, 0.0])  # its tip is 7 mm under the base's surface
    assert park(folded, 0.0) == park(folded, 0.03) == ("parked", False)


def test_open_loop_the_recorded_command_is_what_the_arm_got():
    scene = Scene().running()
    scene.tick(START, Followed(moved(START, 0, 30)))
    assert scene.tick(START, Followed(np.full(6, math.nan))).command[0] == 18
    assert np.isfinite(scene.tick(START).command).all()
