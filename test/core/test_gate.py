"""Certificates, limits and holds."""

import math
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed
from scene import DT, FRESH, HAND, LAYOUT, LIMITS, POLICY, START, Dial, Scene, calibration, line, model, moved

from safety_gate import Gate, GateModel
from safety_gate.certifier import Certifier
from safety_gate.decision import Cause
from safety_gate.errors import LockError
from safety_gate.estimate import Estimate
from safety_gate.events import Channel, Sensed
from safety_gate.judge import ScorerFailure
from safety_gate.kinematics import tip_height
from safety_gate.limits import Workspace


def test_nothing_is_sent_before_the_first_certified_action():
    scene = Scene()
    assert scene.gate.step(0.0).cause.kind == "gateway_silent"
    scene.dial.set(5.0)
    assert {d.command for d in scene.run(3) + scene.run(3, START)} == {None}
    scene.dial.set(0.0)
    decision = scene.tick(START)
    assert (decision.outcome, decision.command, decision.cause) == ("execute", tuple(START), None)
    assert set(decision.certificates.values()) == {"safe"}
    assert str(decision) == "EXECUTE"


@pytest.mark.parametrize(("score", "outcome"), [(0.999, "execute"), (1.0, "hold")])
def test_a_score_at_the_threshold_holds(score, outcome):
    scene = Scene().running()
    scene.dial.set(score)
    decision = scene.tick(START)
    assert (decision.outcome, decision.scores[0].value, decision.threshold) == (outcome, score, 1.0)


def test_a_score_is_divided_by_its_scale():
    dial = Dial()
    scene = Scene(dial=dial)
    scene.gate = Gate(GateModel(LAYOUT, LIMITS, START, (dial,)).lock(calibration(dial=4.0)))
    dial.set(3.0)
    assert scene.tick(START).scores[0].value == 0.75


@pytest.mark.parametrize(
    ("scores", "latches", "part", "stage"),
    [((2, 0), False, "elbow_flex", "policy"), ((0, 2), False, "wrist", "sensor"), ((2, 0), True, "elbow_flex", "arm")],
)
def test_a_veto_names_its_part_figure_and_limit(scores, latches, part, stage):
    scene = Scene(dial=Dial(latches=latches)).running()
    scene.dial.set(*scores)
    decision = scene.tick(START)
    cause = decision.cause
    assert (cause.kind, cause.channel, cause.stage, cause.value, cause.limit) == ("dial", part, stage, 2, 1)
    assert (decision.certificates["scorer:dial"], decision.latched) == ("unsafe", latches)


def test_a_patient_scorer_vetoes_only_what_lasts_or_was_there_from_the_start():
    scene = Scene(dial=Dial(patience=3)).running()
    scene.dial.set(2.0)
    assert [d.outcome for d in scene.run(3, START)] == ["execute", "execute", "hold"]
    assert scene.tick(START).outcome == "hold"


def fail(error):
    raise error


FAILURES = {
    "raises": lambda steps: 1 / 0,
    "nan": lambda steps: np.array([[0.0, math.nan]]),
    "inf": lambda steps: np.array([[math.inf, 0.0]]),
    "-inf": lambda steps: np.array([[-math.inf, 0.0]]),
    "negative": lambda steps: np.array([[-1.0, 0.0]]),
    "shape": lambda steps: np.zeros(2),
    "nothing": lambda steps: None,
    "text": lambda steps: [["a", "b"]],
    "not ready": lambda steps: fail(ScorerFailure("is not ready")),
}


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_scorer_is_a_detector_failure_even_in_shadow(failure, shadow):
    scene = Scene(shadow=shadow).running()
    scene.dial.answer = FAILURES[failure]
    decision = scene.tick(moved(START, 0, 1))
    assert (decision.outcome, decision.command) == ("hold", tuple(START))
    assert (decision.cause.kind, decision.cause.channel, decision.cause.stage) == ("detector_failure", "dial", "scorer")
    assert (decision.scores[0].value, decision.certificates["scorer:dial"]) == (math.inf, "unknown")
    assert decision.scores[0].failure in decision.cause.detail


def test_a_shadow_gate_logs_a_score_without_its_veto_and_still_has_limits():
    scene = Scene(shadow=True).running()
    scene.dial.set(9.0)
    decision = scene.tick(START)
    assert (decision.outcome, decision.scores[0].value, str(decision)) == ("execute", 9.0, "EXECUTE (shadow gate)")
    assert scene.tick(moved(START, 0, 500)).outcome == "hold"


def test_the_threshold_is_locked_once_and_cannot_be_set():
    unlocked = GateModel(LAYOUT, LIMITS, START, (Dial(),))
    with pytest.raises(LockError, match="not locked"):
        Gate(unlocked)
    for bad in (calibration(math.inf), calibration(math.nan), calibration(0.0), calibration(other=1.0)):
        with pytest.raises(LockError, match=r"finite and above zero|exactly this gate's scorers"):
            unlocked.lock(bad)
    with pytest.raises(LockError, match="must be one"):
        GateModel(LAYOUT, LIMITS, START).lock(calibration())
    locked = unlocked.lock(calibration())
    with pytest.raises(LockError, match="already locked"):
        locked.lock(calibration(9.0))
    for holder, name in [(locked, "calibration"), (locked, "threshold"), (locked.calibration, "threshold")]:
        with pytest.raises(AttributeError):
            setattr(holder, name, 9.0)
    for change in (lambda: setattr(locked._lock, "_held", None), lambda: delattr(locked._lock, "_held")):
        with pytest.raises(LockError, match=r"^a locked threshold cannot be (set|removed)$"):
            change()
    with pytest.raises(TypeError):
        locked.scales["dial"] = 9.0
    for build in (lambda: Gate(locked, threshold=9.0), lambda: GateModel(LAYOUT, LIMITS, START, threshold=9.0)):
        with pytest.raises(TypeError):
            build()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("asked", "outcome"), [(100, "execute"), (102, "limit"), (130, "limit"), (130.1, "hold")])
def test_a_small_excess_is_clamped_and_a_large_one_held(asked, outcome, sign):
    scene = Scene()
    scene.position[0] = sign * 100
    decision = scene.tick(moved(START, 0, sign * asked))
    assert decision.outcome == outcome
    assert decision.command == (None if outcome == "hold" else tuple(moved(START, 0, sign * 100)))
    if outcome != "execute":
        cause = decision.cause
        assert (cause.kind, cause.channel, cause.value) == ("position_limit", "shoulder_pan", sign * asked)
        assert cause.limit == sign * 100
    if outcome == "limit":
        assert scene.dial.asked[-1].actions[-1, 0] == sign * asked  # judged before it is clamped


@pytest.mark.parametrize(
    ("step", "outcome", "sent"), [(12, "execute", 12), (13, "limit", 12), (24, "limit", 12), (24.1, "hold", 0)]
)
def test_a_fast_step_is_slewed_and_a_jump_held(step, outcome, sent):
    decision = Scene().running().tick(moved(START, 2, -step))
    assert (decision.outcome, decision.command) == (outcome, pytest.approx(tuple(moved(START, 2, -sent))))
    assert outcome == "execute" or decision.cause.kind == "speed_limit"
    assert decision.certificates["limits"] == ("unsafe" if outcome == "hold" else "safe")


def test_teleoperation_slews_any_speed_and_runs_no_scorer():
    scene = Scene("teleoperation").running()
    decisions = scene.run(9, moved(START, 0, 90))
    assert [d.outcome for d in decisions] == ["limit"] * 7 + ["execute"] * 2
    assert (scene.steps().max(), scene.dial.asked, decisions[0].threshold) == (pytest.approx(12), [], None)
    assert scene.tick(moved(START, 0, 500)).outcome == "hold"


@pytest.mark.parametrize("row", [moved(START, 1, 500), moved(START, 1, 60), moved(START, 1, math.nan)])
def test_no_step_of_a_chunk_runs_when_a_later_one_is_bad(row):
    scene = Scene().running()
    decisions = [scene.tick([*line(START, 1, 3), row]), *scene.run(4)]
    assert {(d.outcome, d.command, d.cause.channel) for d in decisions} == {("hold", tuple(START), "shoulder_lift")}


def test_scorers_see_the_rest_of_a_chunk_once_and_the_seam_with_the_old_one():
    scene = Scene().running()
    first, second = line(START, 1, 5), line(moved(START, 0, 2), 1, 5)
    scene.tick(first), scene.tick(), scene.tick(second)
    arrival, later, seam = scene.dial.asked[-3:]
    assert (arrival.ahead.tolist(), arrival.seams, later.ahead, later.seams) == (first[1:].tolist(), {}, None, {})
    assert [rows.tolist() for rows in seam.seams[0]] == [second.tolist(), first[2:].tolist()]


@pytest.mark.parametrize("shape", [(3, 4), (3, 5), (3, 7), (3, 32), (0, 6), (1001, 6), (2, 3, 6)])
def test_a_chunk_of_the_wrong_shape_is_never_padded_or_cut(shape):
    decision = Scene().running().tick(np.zeros(shape))
    assert (decision.outcome, decision.cause.kind, decision.command) == ("hold", "malformed", tuple(START))
    assert str(shape) in decision.cause.detail


def test_a_bad_chunk_holds_even_with_a_good_one_behind_it():
    scene = Scene().running()
    decision = scene.tick(None, scene.proposal(START, error="it is text"), scene.proposal(START))
    assert (decision.outcome, decision.cause.detail) == ("hold", "the chunk was refused: it is text.")


@pytest.mark.parametrize(
    ("channel", "kind"),
    [
        (changed(FRESH, age=0.19), None),
        (changed(FRESH, age=0.2), "stale"),
        (changed(FRESH, age=math.nan), "stale"),
        (changed(FRESH, interval=0.2), None),
        (changed(FRESH, interval=0.21), "slow"),
        (changed(FRESH, interval=None), "unavailable"),
        (changed(FRESH, age=0.72, latency=0.7), "clock_offset"),
        (changed(FRESH, age=0.95, latency=0.7), "stale"),
        (changed(FRESH, valid=False), "invalid"),
        (changed(FRESH, available=False), "invalid"),
        (changed(FRESH, valid=False, reason="frozen"), "frozen"),
        (Channel(), "unavailable"),
        (None, "unavailable"),
    ],
)
def test_stale_invalid_and_never_seen_are_different_holds(channel, kind):
    scene = Scene().running()
    scene.channels["wrist"] = channel
    decision = scene.tick(START)
    assert (decision.cause and decision.cause.kind) == kind
    if kind:
        assert (decision.cause.channel, decision.certificates["sensors"], decision.scores) == ("wrist", "unknown", ())


def test_an_optional_camera_that_is_out_is_absent_rather_than_a_hold():
    scene = Scene()
    scene.session = changed(POLICY, optional=("wrist", "joints"))
    assert "wrist" in scene.running().dial.asked[-1].views
    scene.channels["wrist"] = changed(FRESH, age=5.0)
    assert (scene.tick(START).outcome, scene.dial.asked[-1].views) == ("execute", {})
    scene.channels["joints"] = changed(FRESH, age=5.0)
    assert scene.tick(START).outcome == "hold"


def test_the_gates_own_camera_is_required_even_if_the_consumer_does_not_read_it():
    scene = Scene()
    scene.session, scene.channels["wrist"] = changed(POLICY, max_age={"joints": 0.1}), Channel()
    assert scene.tick(START).cause.channel == "wrist"


@pytest.mark.parametrize("joints", [None, np.zeros(5), np.full(6, math.nan)])
def test_a_channel_that_claims_validity_without_a_payload_is_held(joints):
    scene = Scene()
    decision = scene.gate.step(0.0, [Sensed(0.0, scene.channels, joints, scene.views, POLICY)])
    assert (decision.cause.kind, decision.cause.channel) == ("invalid", "joints")
    scene.views = {}
    assert (scene.tick(START).cause.kind, scene.decisions[-1].cause.channel) == ("invalid", "wrist")


def test_a_quiet_gateway_is_held_in_mid_chunk():
    scene = Scene().running()
    scene.tick(line(START, 1, 30))
    decisions = scene.run(5, silent=True)
    assert decisions[-2].cause.kind == "gateway_silent"
    assert decisions[-1].command == decisions[-2].command == decisions[-3].command


@pytest.mark.parametrize("time", [-1.0, 99.0])
def test_a_tick_from_the_past_or_the_future_is_ignored(time):
    scene = Scene().running()
    assert scene.tick(START, Sensed(time, {}, None)).outcome == "execute"
    assert scene.tick(START).outcome == "execute"


@pytest.mark.parametrize(
    ("driver", "session", "kind"),
    [
        ("policy", None, "no_session"),
        ("policy", HAND, "handshake"),
        ("policy", changed(POLICY, agreement="another"), "handshake"),
        ("teleoperation", POLICY, "handshake"),
    ],
)
def test_only_the_agreed_consumer_drives(driver, session, kind):
    scene = Scene(driver)
    scene.session = session
    decision = scene.tick(START)
    assert (decision.cause.kind, decision.command, decision.dropped) == (kind, None, 1)


def test_a_hold_cuts_the_command_once_never_follows_a_sag_and_keeps_the_grip():
    scene = Scene()
    scene.follow[5] = 0.0  # closed on an object
    scene.sag[1] = 3.0
    scene.run(20, moved(START, 5, -30))
    scene.sweep(6, speed=8)
    measured, sent = scene.position.copy(), scene.goal.copy()
    scene.session = None
    held = scene.run(100)
    assert {d.command for d in held} == {(measured[0] + 6, *sent[1:])}
    assert sent[0] > measured[0] + 6
    assert sent[5] == START[5] - 30


def test_a_hold_without_a_measurement_waits_for_one_to_cut_the_command():
    scene = Scene().running()
    scene.channels["joints"] = changed(FRESH, age=1.0)
    scene.follow[:] = 0.0
    scene.position[0] = 50.0
    assert scene.tick().command == tuple(START)
    scene.channels["joints"] = FRESH
    assert scene.tick().command[0] == 44.0


def test_a_first_command_starts_at_the_arm_and_does_not_loosen_the_grip():
    decision = Scene().tick(moved(moved(START, 0, 60), 5, -20))
    assert (decision.outcome, decision.cause.kind) == ("limit", "ramp")
    assert decision.command[0] == pytest.approx(0.4)
    assert decision.command[5] <= START[5] - 6


def test_a_veto_that_rests_on_history_is_not_lifted_by_asking_again():
    dial = Dial(history=1)
    dial.answer = lambda steps: np.array([[np.ptp(steps.actions[:, 0]) / 10, 0.0]])
    scene = Scene(dial=dial).running()
    assert {
        d.outcome for d in scene.run(10, moved(START, 0, 15)) + scene.run(5) + scene.run(5, moved(START, 0, 15))
    } == {"hold"}
    assert scene.tick(moved(START, 0, 5)).outcome == "limit"


def test_history_is_what_ran_and_ends_at_any_other_hold():
    scene = Scene(dial=Dial(history=3)).running()
    scene.tick(moved(START, 0, 20)), scene.tick(moved(START, 0, 20))
    steps = scene.dial.asked[-1]
    assert (steps.actions[:, 0].tolist(), steps.sent[:-1, 0].tolist()) == ([0, 0, 20, 20], [0, 0, 12])
    scene.tick(moved(START, 0, 500)), scene.tick(START)
    assert len(scene.dial.asked[-1].states) == 1


def test_the_tip_may_not_go_under_the_floor_but_may_rise_from_there():
    height = float(tip_height(np.radians(START[:5])))

    def scene(floor):
        space = Workspace(floor, ((0, 1, 2, 3, 4),), np.full(6, math.radians(1)), np.zeros(6))
        return Scene(limits=replace(LIMITS, workspace=space))

    down, up = moved(START, 1, 10), moved(START, 1, -10)
    assert scene(height - 0.1).tick(down).outcome == "limit"
    cause = scene(height - 0.01).tick([START, down]).cause
    assert (cause.kind, cause.limit) == ("workspace", height - 0.01)
    assert (scene(height + 0.1).tick(up).outcome, scene(height + 0.1).tick(down).outcome) == ("limit", "hold")


@pytest.mark.parametrize("driver", ["policy", "teleoperation"])
def test_the_way_to_a_far_row_may_not_go_under_the_floor(driver):
    here, there = np.array([0.0, 24, 79, 48, 0, 0]), np.array([0.0, -10, 48, 19, 0, 0])  # at 7 and 12 mm; between, -57
    for floor, kind in ((0.0, "workspace"), (-0.06, "ramp")):
        space = Workspace(floor, ((0, 1, 2, 3, 4),), np.full(6, math.radians(1)), np.zeros(6))
        scene = Scene(driver, limits=replace(LIMITS, workspace=space))
        scene.position = here
        assert scene.tick(there).cause.kind == kind


class Verdict(Certifier):
    name = "verdict"

    def certify(self, origin, rows, estimates):
        self.origin, self.seen = origin, (len(rows), dict(estimates))
        return self.answer()


@pytest.mark.parametrize(
    ("answer", "state", "kind"),
    [
        (lambda: None, "safe", None),
        (lambda: Cause("odds", "policy", "unsafe", ""), "unsafe", "odds"),
        (lambda: Cause("odds", "policy", "unknown", ""), "unknown", "odds"),
        (lambda: Cause("odds", "policy", "safe", ""), "unknown", "detector_failure"),
        (lambda: False, "unknown", "detector_failure"),
        (lambda: 1 / 0, "unknown", "detector_failure"),
    ],
)
def test_a_certifier_must_say_safe_even_in_shadow(answer, state, kind):
    layout = changed(LAYOUT, estimates={"cube": 1})
    verdict = Verdict(layout, {})
    verdict.answer = answer
    scene = Scene(layout=layout, certifiers=(verdict,), shadow=True)
    scene.channels["cube"], scene.estimates = FRESH, {"cube": Estimate((7.0,))}
    decision = scene.tick([START, START])
    assert (decision.certificates["certifier:verdict"], decision.cause and decision.cause.kind) == (state, kind)
    assert (decision.command is None, verdict.seen) == (kind is not None, (2, scene.estimates))
    assert scene.dial.asked[-1].features["cube"].tolist() == [[7.0]]


def test_a_certifier_judges_from_the_last_command_and_is_shown_a_row_that_stays_due():
    verdict = Verdict(LAYOUT, {})
    verdict.answer = lambda: None
    scene = Scene(certifiers=(verdict,)).running()
    scene.tick(moved(START, 0, 8)), scene.tick()
    assert (verdict.origin[0], verdict.seen[0]) == (8, 1)


def test_a_constraint_that_was_not_checked_is_unknown():
    decision = Scene(certifiers=(Verdict(LAYOUT, {}),)).tick()
    unchecked = {name for name, state in decision.certificates.items() if state == "unknown"}
    assert (unchecked, decision.proposal) == ({"limits", "proposal", "scorer:dial", "certifier:verdict"}, None)


def test_a_gate_that_did_not_run_does_not_carry_on_with_its_chunk():
    scene = Scene().running()
    scene.tick(line(START, 1, 30))
    scene.now += 20 * DT
    decision = scene.tick()
    assert (decision.cause.kind, decision.command, decision.latched) == ("gate_late", tuple(START), False)
    scene.running().now += 300
    assert scene.tick(START).latched


def test_a_model_with_no_scorers_serves_teleoperation_only():
    bare = GateModel(LAYOUT, LIMITS, START)
    assert Gate(bare, "teleoperation").step(0.0).outcome == "hold"
    with pytest.raises(LockError):
        Gate(bare)
    assert Gate(model()).silence == 0.1
