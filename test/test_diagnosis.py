from dataclasses import replace

import numpy as np
import pytest
from live import ros_node
from msgspec import structs
from servo_arm import JOINTS, LAYOUT, commands, demonstrations, follow

from contract_gateway.evaluation.action_faults import inject
from contract_gateway.evaluation.replay import blocks, replay
from contract_gateway.recordings.dataset import Dataset
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.diagnosis.monitor import Monitor
from safety_gate.fitting import fit
from safety_gate.layout import Layout
from safety_gate.steps import Episode

DEMONSTRATIONS = demonstrations()
MODEL = fit(LAYOUT, DEMONSTRATIONS)
DIAGNOSER = Diagnoser(LAYOUT, MODEL.diagnosis)
RUN = follow(commands(100))
FAULTS = [
    ("halved", "scale", JOINTS),
    ("halved:elbow_flex", "scale", ("elbow_flex",)),
    ("swap:shoulder_lift,gripper", "swap", ("shoulder_lift", "gripper")),
    ("negated:wrist_flex", "sign", ("wrist_flex",)),
    ("reversed-joint:elbow_flex", "sign", ("elbow_flex",)),
    ("units", "units", JOINTS[:5]),
    ("gripper", "gripper_polarity", ("gripper",)),
    ("offset:shoulder_lift", "offset", ("shoulder_lift",)),
    ("offset:shoulder_pan,wrist_flex", "offset", ("shoulder_pan", "wrist_flex")),
    ("delay", "delay", JOINTS),
    ("hold", "hold", JOINTS),
    ("reversed-chunks", "reversed", JOINTS),
    ("stuck:elbow_flex", "stuck", ("elbow_flex",)),
    ("delay:elbow_flex,shoulder_lift,wrist_flex", "delay", JOINTS[1:4]),
]


def named(episode, diagnoser=DIAGNOSER):
    found = diagnoser.diagnose(episode)
    return found and (found.kind, found.joints)


def watched(episode, monitor):
    """Whether the gate held, and the monitor's finding at each step."""
    held, findings = False, []
    for contract, decision in replay(MODEL, episode):
        monitor.watch(contract.joints, decision)
        held |= decision.outcome == "hold"
        findings.append(monitor.finding)
    return held, findings


def test_good_runs_have_no_fault():
    assert [named(follow(commands(seed))) for seed in range(100, 120)] == [None] * 20


@pytest.mark.parametrize("start", [0, 60])
@pytest.mark.parametrize(("fault", "kind", "joints"), FAULTS)
def test_a_fault_is_named_with_its_joints_and_the_recording_is_left_alone(fault, kind, joints, start):
    episode = inject(fault, LAYOUT, RUN, start)
    actions = episode.actions.copy()
    found = DIAGNOSER.diagnose(episode)
    assert (found.kind, found.joints) == (kind, joints)
    assert abs(found.start - start) < 30
    np.testing.assert_array_equal(episode.actions, actions)


@pytest.mark.parametrize(
    ("episode", "words"),
    [
        (replace(RUN, actions=RUN.actions * 0.8), ["shoulder_pan 0.8", "statistics"]),
        (replace(RUN, actions=RUN.actions + np.eye(6)[2] * 3), ["elbow_flex sits -3", "homing_offset"]),
        (replace(RUN, actions=np.radians(RUN.actions)), ["in radians, and the arm is in degrees", "`units:`"]),
        (
            replace(RUN, actions=RUN.actions[:, [1, 2, 0, 3, 4, 5]]),
            ["elbow_flex follows the command for shoulder_lift"],
        ),
        (follow(RUN.actions, dead=4), ["3 steps (100 ms) later"]),
        (follow(inject("reversed-chunks", LAYOUT, RUN).actions), ["each 8 commands run backwards"]),
    ],
)
def test_a_finding_gives_the_size_of_the_fault_and_the_setting(episode, words):
    found = str(DIAGNOSER.diagnose(episode))
    assert all(each in found for each in words), found


def test_a_fault_that_passes_before_the_end_is_still_named():
    actions = RUN.actions.copy()
    actions[50:100, 3] *= -1
    assert named(replace(RUN, actions=actions)) == ("sign", ("wrist_flex",))


def test_a_joint_that_is_shaken_has_a_fault_with_no_name():
    shake = np.outer(25 * np.sin(np.arange(len(RUN.states)) / 9), np.eye(6)[1])
    assert named(replace(RUN, states=RUN.states + shake)) == ("unknown", ("shoulder_lift",))


def test_a_gripper_on_an_object_is_no_fault():
    assert named(follow(commands(100)[45:], low=[-np.inf] * 5 + [40])) is None


def test_a_sag_that_the_good_runs_have_is_no_offset_and_its_absence_is():
    def sagging(episode):
        return replace(episode, states=episode.states - 3 * np.eye(6)[1])

    diagnoser = Diagnoser(LAYOUT, Diagnoser.fit(LAYOUT, [sagging(each) for each in DEMONSTRATIONS], 0.1))
    assert (named(sagging(RUN), diagnoser), named(RUN, diagnoser)) == (None, ("offset", ("shoulder_lift",)))


def test_two_arms_in_radians_are_diagnosed_like_one_in_degrees():
    layout = Layout(tuple(f"{side}_{joint}" for side in "lr" for joint in JOINTS), 30.0, (np.radians(1),) * 12)
    runs = [follow(np.hstack([commands(seed), commands(seed + 50)[::-1]])) for seed in range(9)]
    run, *good = (Episode(np.radians(each.states), np.radians(each.actions)) for each in runs)
    diagnoser = Diagnoser(layout, Diagnoser.fit(layout, good, 0.2))
    assert named(run, diagnoser) is None
    assert named(inject("offset:r_elbow_flex", layout, run), diagnoser) == ("offset", ("r_elbow_flex",))
    assert named(inject("gripper:l_gripper", layout, run), diagnoser) == ("gripper_polarity", ("l_gripper",))


@pytest.mark.parametrize("steps", [1, 2, 29, 30])
def test_a_short_good_episode_has_no_fault(steps):
    assert named(Episode(RUN.states[:steps], RUN.actions[:steps])) is None


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_gate_fitted_on_hand_guided_data_passes_a_lagging_arm_and_holds_a_stuck_one(ahead):
    guided = [Episode(each.states[: len(each.states) - ahead], each.states[ahead:]) for each in DEMONSTRATIONS]
    model = fit(LAYOUT, guided)
    diagnoser, stuck = Diagnoser(LAYOUT, model.diagnosis), inject("stuck:elbow_flex", LAYOUT, RUN)
    assert [scorer.name for scorer in model.scorers] == ["novelty"]
    assert (blocks(model, RUN), named(RUN, diagnoser)) == ([], None)
    assert blocks(model, stuck)[0].channel == "elbow_flex"
    assert named(stuck, diagnoser) == ("stuck", ("elbow_flex",))
    assert "hand-guided" in DIAGNOSER.diagnose(guided[0]).detail


def test_live_a_late_arm_is_reported_but_not_held_and_the_report_clears():
    monitor = Monitor(MODEL)
    held, findings = watched(follow(commands(100), dead=3), monitor)
    assert (held, findings[0], findings[-1].kind) == (False, None, "delay")
    monitor.watch(None, next(replay(MODEL, RUN))[1])
    assert monitor.finding.kind == "delay"
    assert watched(RUN, monitor)[1][-1] is None


def test_live_a_finding_is_a_warning_on_the_diagnostics_topic(domain):
    messages = pytest.importorskip("diagnostic_msgs.msg")
    from contract_gateway.nodes.diagnostics import Diagnostics

    heard, ticks = [], list(replay(MODEL, inject("offset:elbow_flex", LAYOUT, RUN, 0)))
    with ros_node() as shell:
        shell.node.create_subscription(messages.DiagnosticArray, "/diagnostics", lambda m: heard.extend(m.status), 50)
        diagnostics = Diagnostics(shell, {}, Monitor(MODEL))
        for contract, decision in ticks:
            diagnostics.report(decision, contract)
        for second in range(10, 600):
            diagnostics.report(structs.replace(decision, time=float(second)), contract)
            shell.spin(0.05)
            if warned := [each for each in heard if each.name.endswith("diagnosis") and each.level == each.WARN]:
                break
    assert {pair.key: pair.value for pair in warned[0].values} == {"kind": "offset", "joints": "elbow_flex"}
    assert "homing_offset" in warned[0].message


def test_live_the_gates_own_hold_is_not_taken_for_a_fault():
    monitor = Monitor(MODEL)
    for step, (contract, decision) in enumerate(replay(MODEL, RUN)):
        if 20 <= step < 50:  # a command that stands while the recorded arm goes on
            decision = structs.replace(decision, outcome="hold", command=tuple(RUN.actions[20]))
        monitor.watch(contract.joints, decision)
        assert monitor.finding is None


def test_real_held_out_episodes_are_clean_and_their_subtle_faults_are_named(data):
    dataset = Dataset(data / "robby-chess" / "v1")
    episodes = [dataset.episode(index) for index in dataset.indices]
    diagnoser = Diagnoser(LAYOUT, Diagnoser.fit(LAYOUT, episodes[:15], 1 / 16))
    for episode in episodes[15:]:
        assert named(episode, diagnoser) is None
        for fault, kind, joints in FAULTS[7:12]:
            assert named(inject(fault, LAYOUT, episode), diagnoser) == (kind, joints)
