"""What each hold tells the operator and a program: its kind, stage, state, channel, figure, limit and sentence."""

import math
from dataclasses import replace as altered

import numpy as np
import pytest
from msgspec.structs import astuple, replace
from scene import DT, FRESH, LAYOUT, LIMITS, START, Scene, line, moved

from safety_gate.certifier import Certifier
from safety_gate.decision import Cause
from safety_gate.events import Channel, Ordered, Rivals, Sensed, Unheard
from safety_gate.judge import ScorerFailure
from safety_gate.limits import Workspace

CAMERA = replace(FRESH, camera=True)


def tells(cause, *fields, **named):
    assert astuple(cause) == pytest.approx(astuple(Cause(*fields, **named)), abs=1e-4)


@pytest.mark.parametrize(
    ("channel", "kind", "detail", "figures"),
    [
        (None, "unavailable", "wrist: nothing received yet. Check its driver and topic.", ()),
        (Channel(detail="its topic has another type."), "unavailable", "wrist: its topic has another type.", ()),
        (replace(CAMERA, interval=None), "unavailable", "wrist camera: waiting for a second sample.", ()),
        (replace(CAMERA, valid=False, reason="frozen", detail="why."), "frozen", "wrist camera frozen: why.", ()),
        (replace(FRESH, available=False, detail="why."), "invalid", "wrist invalid: why.", ()),
        (
            replace(CAMERA, interval=0.9),
            "slow",
            "wrist camera slow: 900 ms between samples (limit 200 ms). Check its rate.",
            (0.9, 0.2),
        ),
        (
            replace(CAMERA, age=0.9),
            "stale",
            "wrist camera stale: the last sample is 900 ms old (limit 200 ms). Check its cable and driver.",
            (0.9, 0.2),
        ),
        (
            replace(CAMERA, age=0.92, latency=0.9),
            "clock_offset",
            "wrist camera arrives on time but is stamped 900 ms old (limit 200 ms). "
            "Synchronise the clocks, or set `trust: arrival` for this channel.",
            (0.92, 0.2),
        ),
    ],
)
def test_a_channel(channel, kind, detail, figures):
    scene = Scene()
    scene.channels["wrist"] = channel
    tells(scene.tick(START).cause, kind, "sensor", "unknown", detail, "wrist", *figures)


@pytest.mark.parametrize(
    ("age", "latency", "kind"),
    [(0.25, 0.1, "stale"), (0.25, 0.11, "clock_offset"), (0.69, 0.5, "clock_offset"), (0.71, 0.5, "stale")],
)
def test_a_clock_is_blamed_only_for_a_large_latency_in_a_stream_that_still_arrives(age, latency, kind):
    scene = Scene()
    scene.channels["wrist"] = replace(FRESH, age=age, latency=latency)
    assert scene.tick(START).cause.kind == kind


def test_a_missing_payload():
    scene = Scene()
    cause = scene.gate.step(0.0, [Sensed(0.0, scene.channels, None)]).cause
    tells(cause, "invalid", "sensor", "unknown", "joints invalid: its payload is missing or malformed.", "joints")


def test_a_silent_gateway():
    scene = Scene()
    detail = "no contract from the gateway on this host yet."
    tells(scene.gate.step(0.0).cause, "gateway_silent", "gate", "unknown", detail)
    detail = "no contract from the gateway for 900 ms (limit 100 ms)."
    tells(scene.running().run(27, silent=True)[-1].cause, "gateway_silent", "gate", "unknown", detail, "", 0.9, 0.1)


def test_a_gate_that_ran_late():
    scene = Scene().running()
    scene.now += 26 * DT
    detail = "the gate did not run for 900 ms (limit 100 ms). Check the CPU load."
    tells(scene.tick().cause, "gate_late", "gate", "unknown", detail, "", 0.9, 0.1)


def test_the_command_topic():
    decision = Scene().tick(START, Rivals(2))
    detail = "2 other node(s) publish on the command topic. Stop them, then reset."
    tells(decision.cause, "second_publisher", "gate", "unsafe", detail, "", 2, 0, latches=True)
    assert decision.certificates["exclusive"] == "unsafe"
    detail = "no controller listens on /go. Start it, or correct `commands:` in the config."
    tells(Scene().tick(START, Unheard("/go")).cause, "no_controller", "arm", "unknown", detail)


def test_an_overload():
    scene = Scene()
    scene.overloaded = ("gripper", "elbow_flex")
    detail = "the elbow_flex servo reports overload. Clear the obstacle, let it cool, then reset."
    tells(scene.tick(START).cause, "overload", "arm", "unsafe", detail, "elbow_flex", latches=True)


def test_a_stall():
    scene = Scene().running()
    scene.follow[2] = 0.0
    detail = (
        "elbow_flex stalled: 20 from its command (limit 12) with no progress for 0.5 s. "
        "Clear the obstacle or check the servo, then reset."
    )
    cause = scene.run(20, moved(START, 2, 20))[-1].cause
    tells(cause, "stall", "arm", "unsafe", detail, "elbow_flex", 20, 12, latches=True)


def test_a_position_that_is_clamped_or_held():
    scene = Scene()
    scene.position[1] = 100
    detail = "shoulder_lift clamped from 105 to its limit of 100."
    tells(scene.tick(moved(START, 1, 145)).cause, "position_limit", "policy", "safe", detail, "shoulder_lift", 105, 100)
    detail = "shoulder_lift asked for 460, far past its limit of 100. Check the units."
    cause = scene.tick([START, moved(START, 1, 500)]).cause
    tells(cause, "position_limit", "policy", "unsafe", detail, "shoulder_lift", 460, 100)


def test_the_clamped_joint_is_named_rather_than_the_furthest():
    scene = Scene(limits=altered(LIMITS, high=moved(LIMITS.high, 3, -80)))
    assert scene.tick(moved(START, 3, 1)).cause.channel == "wrist_flex"


def test_a_jump_names_the_joint_that_is_furthest_past_its_own_limit():
    limits = altered(LIMITS, jump=moved(LIMITS.jump, 0, 24))
    cause = Scene(limits=limits).tick([START, START, moved(moved(START, 0, 50), 2, -30)]).cause
    detail = "elbow_flex asked to move 30 in one step, far past its limit of 12."
    tells(cause, "speed_limit", "policy", "unsafe", detail, "elbow_flex", 30, 12)


def test_the_floor():
    space = Workspace(0.9, ((0, 1, 2, 3, 4),), np.full(6, math.radians(1)), np.zeros(6))
    down = moved(START, 1, 10)
    height = float(space.heights(down)[0])
    detail = f"the gripper's tip would reach a height of {round(height * 1000)} mm (floor 900 mm)."
    cause = Scene(limits=altered(LIMITS, workspace=space)).tick(down).cause
    tells(cause, "workspace", "policy", "unsafe", detail, "gripper", height, 0.9)


@pytest.mark.parametrize(
    ("rows", "problem", "joint"),
    [
        (np.zeros((3, 5)), "its shape is (3, 5), not 1 to 1000 steps of 6 joints", ""),
        ([START, moved(START, 2, math.inf), moved(START, 0, math.nan)], "elbow_flex is inf at step 1", "elbow_flex"),
    ],
)
def test_a_malformed_chunk(rows, problem, joint):
    scene = Scene()
    decision = scene.tick(rows)
    tells(decision.cause, "malformed", "policy", "unsafe", f"the chunk was refused: {problem}.", joint)
    assert (decision.proposal, decision.certificates["proposal"]) == (scene.number, "unsafe")


def test_a_veto():
    scene = Scene()
    scene.dial.set(0.5, 2.5)
    decision = scene.tick(START)
    tells(decision.cause, "dial", "sensor", "unsafe", f"{scene.dial.explain(1)}: dial 2.5 (limit 1).", "wrist", 2.5, 1)
    assert astuple(decision.scores[0]) == ("dial", 2.5, "wrist", "")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (lambda steps: throw(KeyError("x")), "raised KeyError('x')"),
        (lambda steps: throw(ScorerFailure("is not ready")), "is not ready"),
        (lambda steps: np.zeros(2), "returned shape (2,), not (1, 2)"),
        (lambda steps: np.array([[0, -1]]), "returned [0.0, -1.0], not finite scores of zero or more"),
        (lambda steps: np.array([[0, math.inf]]), "returned [0.0, inf], not finite scores of zero or more"),
    ],
)
def test_a_scorer_that_fails(answer, failure):
    scene = Scene()
    scene.dial.answer = answer
    decision = scene.tick(START)
    detail = f"detector failure: the dial scorer {failure}."
    tells(decision.cause, "detector_failure", "scorer", "unknown", detail, "dial", math.inf, 1)
    assert astuple(decision.scores[0]) == ("dial", math.inf, "", failure)


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (lambda: throw(KeyError("x")), "raised KeyError('x')"),
        (lambda: Cause("odds", "policy", "safe", ""), "gave a cause, yet called it safe"),
    ],
)
def test_a_certifier_that_fails(answer, failure):
    class Failing(Certifier):
        name = "failing"

        def certify(self, origin, rows, estimates):
            return answer()

    cause = Scene(certifiers=(Failing(LAYOUT, {}),)).tick(line(START, 1, 2)).cause
    detail = f"detector failure: the failing certifier {failure}."
    tells(cause, "detector_failure", "scorer", "unknown", detail, "failing")


def test_flapping_keeps_the_last_cause():
    scene = Scene().running()
    for _ in range(6):
        scene.run(3, START)
        cause = scene.tick(np.zeros((1, 5))).cause
    last = "the chunk was refused: its shape is (1, 5), not 1 to 1000 steps of 6 joints."
    tells(cause, "flapping", "policy", "unsafe", f"6 holds within 10 s. The last: {last}")


def test_each_refused_order_is_answered():
    refusal = Scene().tick(None, *map(Ordered, ("park", "stop", "park"))).refusal
    assert refusal == "park refused: this robot has no rest pose. park refused: this robot has no rest pose."
