from dataclasses import replace

import numpy as np
import pytest
from servo_arm import JOINTS, LAYOUT, commands, demonstrations, follow

from contract_gateway.evaluation.action_faults import inject
from contract_gateway.evaluation.replay import blocks
from contract_gateway.recordings.dataset import Dataset
from safety_gate.calibration import calibrate
from safety_gate.fitting import fit
from safety_gate.layout import Layout
from safety_gate.scorers.effect import Effect
from safety_gate.scorers.novelty import Novelty
from safety_gate.steps import Episode, Steps
from safety_gate.world_model import LANDMARKS, WorldModel, hand_guided

DEMONSTRATIONS = demonstrations()
(NOVELTY, EFFECT), CALIBRATION = calibrate(LAYOUT, [Novelty, Effect], DEMONSTRATIONS)
GUIDED = [Episode(each.states[:-1], each.states[1:]) for each in DEMONSTRATIONS]
GUIDED_NOVELTY = Novelty(LAYOUT, Novelty.fit(LAYOUT, GUIDED))
RUN = follow(commands(100))


def veto(scorer, steps):
    """The first step that is held and the joint that it blames, or None."""
    scores = scorer.score(steps.as_steps() if isinstance(steps, Episode) else steps)
    held = np.flatnonzero(scores.max(axis=1) >= CALIBRATION.threshold * CALIBRATION.scales[scorer.name])
    return (int(held[0]), scorer.parts[scores[held[0]].argmax()]) if len(held) else None


def live(episode, step, history, ahead=None):
    rows = slice(max(0, step - history), step + 1)
    sent = episode.actions[rows].copy()
    sent[-1] = np.nan  # not decided yet
    return Steps(episode.states[rows], episode.actions[rows], sent, 1, {}, ahead)


@pytest.mark.parametrize("scorer", [NOVELTY, EFFECT, GUIDED_NOVELTY])
@pytest.mark.parametrize("fault", ["offset", "swap", "stuck:gripper", "reversed-joint"])
def test_live_scores_equal_the_batch_scores(scorer, fault):
    episode = inject(fault, LAYOUT, RUN, 5)
    one_by_one = [scorer.score(live(episode, step, scorer.history))[0] for step in range(len(episode.states))]
    np.testing.assert_allclose(one_by_one, scorer.score(episode.as_steps()), atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("dead", [0, 1, 2, 3])
def test_a_good_run_passes_with_less_or_more_lag(dead):
    run = follow(commands(100), dead)
    assert [veto(scorer, run) for scorer in (NOVELTY, EFFECT, GUIDED_NOVELTY)] == [None] * 3


def test_a_fast_run_may_resume_at_any_step():
    fast = [follow(commands(seed, steps=8)) for seed in range(10)]
    scorers, _ = calibrate(LAYOUT, [Novelty, Effect], fast)
    for step in range(len(fast[0].states)):
        states, actions = fast[0].states[step:], fast[0].actions[step:]
        for run in (Episode(states, actions), follow(actions, start=states[0])):  # in motion, and from rest
            assert [veto(scorer, run) for scorer in scorers] == [None, None]


def test_an_episode_may_start_35_degrees_from_its_command():
    actions = commands(100)
    run = follow(actions, start=actions[0] + [20, 35, -25, -20, 20, 30])
    assert (veto(NOVELTY, run), veto(EFFECT, run)) == (None, None)


@pytest.mark.parametrize("wrong", [np.radians, np.flip, lambda _: RUN.actions[90]])
def test_wrong_units_order_or_place_are_held_before_the_first_motion(wrong):
    assert veto(NOVELTY, Episode(RUN.states[:1], wrong(RUN.actions[0])[None]))


@pytest.mark.parametrize("joint", JOINTS)
def test_a_jump_of_30_degrees_is_held_at_once_and_one_of_5_passes(joint):
    nudge = np.outer(np.arange(len(RUN.actions)) >= 60, np.array(JOINTS) == joint)
    assert veto(NOVELTY, replace(RUN, actions=RUN.actions + 30 * nudge)) == (60, joint)
    assert veto(NOVELTY, replace(RUN, actions=RUN.actions - 30 * nudge)) == (60, joint)
    assert veto(NOVELTY, replace(RUN, actions=RUN.actions + 5 * nudge)) is None


def test_an_arm_that_follows_its_commands_away_is_novel_but_has_no_wrong_effect():
    run = inject("drift:wrist_flex", LAYOUT, RUN, 60)
    assert veto(NOVELTY, run)[0] < 60 + 45
    assert veto(EFFECT, run) is None


@pytest.mark.parametrize("fault", ["offset", "reversed-chunks"])
def test_a_chunk_scores_no_higher_than_its_steps_will(fault):
    run = inject(fault, LAYOUT, RUN, 0)
    for start in range(0, 150, 7):
        rest = Episode(run.states[start:], run.actions[start:])
        executed = NOVELTY.score(rest.as_steps())
        for step in (0, 1, 5):
            planned = NOVELTY.score(live(rest, step, 2, rest.actions[step + 1 : step + 21]))[0]
            assert (planned <= executed[step : step + 21].max(axis=0) + 1e-9).all()


@pytest.mark.parametrize("fault", ["drift:wrist_roll", "negated:elbow_flex"])
def test_a_chunk_that_goes_wrong_later_is_held_on_arrival(fault):
    assert veto(NOVELTY, live(RUN, 30, 2, RUN.actions[31:130])) is None
    assert veto(NOVELTY, live(RUN, 30, 2, inject(fault, LAYOUT, RUN, 45).actions[31:130]))


@pytest.mark.parametrize("joint", JOINTS)
@pytest.mark.parametrize("start", [44, 89])
def test_a_stuck_joint_is_held_within_half_a_second_of_commanded_motion(joint, start):
    column = JOINTS.index(joint)
    commanded = start + np.argmax(np.abs(RUN.actions[start:, column] - RUN.actions[start, column]) > 8)
    step, blamed = veto(EFFECT, inject(f"stuck:{joint}", LAYOUT, RUN, start))
    assert blamed == joint
    assert start < step <= commanded + 15


@pytest.mark.parametrize("joint", JOINTS)
def test_a_reversed_joint_is_held_within_a_few_degrees(joint):
    run, column = inject(f"reversed-joint:{joint}", LAYOUT, RUN, 89), JOINTS.index(joint)
    step, blamed = veto(EFFECT, run)
    assert blamed == joint
    assert abs(run.states[step, column] - run.states[89, column]) < 6


@pytest.mark.parametrize("steps", [10, 45, 300])
def test_a_gripper_may_close_on_an_object_at_any_speed(steps):
    actions = commands(100, steps)[steps:]
    assert veto(EFFECT, follow(actions, low=[-np.inf] * 5 + [40])) is None


def test_a_command_may_overshoot_the_end_stop():
    actions = commands(100) * [1, 1.3, 1, 1, 1, 1]
    stop = [-np.inf, min(each.states[:, 1].min() for each in DEMONSTRATIONS), *[-np.inf] * 4]
    run = follow(actions, start=np.maximum(actions[0], stop), low=stop)
    assert (run.states - run.actions)[-1, 1] > 15
    assert veto(EFFECT, run) is None


def test_the_arm_answers_for_what_was_sent_not_for_what_was_proposed():
    still = np.tile(RUN.states[0], (len(RUN.states), 1))
    assert veto(EFFECT, Steps(still, RUN.actions, still, len(still), {})) is None
    assert veto(EFFECT, Steps(still, still, RUN.actions, len(still), {}))


def test_hand_guided_data_is_recognised_and_fits_no_effect():
    same = [Episode(each.states, each.states.astype(np.float32).astype(float)) for each in DEMONSTRATIONS]
    assert (hand_guided(GUIDED), hand_guided(same), hand_guided(DEMONSTRATIONS)) == (True, True, False)
    assert Effect.fit(LAYOUT, GUIDED) is None
    assert veto(GUIDED_NOVELTY, inject("stuck:elbow_flex", LAYOUT, RUN))


def test_two_arms_in_radians_are_judged_like_one_in_degrees():
    layout = Layout(tuple(f"{side}_{joint}" for side in "lr" for joint in JOINTS), 30.0, (np.radians(1),) * 12)

    def doubled(episode):
        return Episode(np.radians(np.tile(episode.states, 2)), np.radians(np.tile(episode.actions, 2)))

    novelty, effect = calibrate(layout, [Novelty, Effect], [doubled(each) for each in DEMONSTRATIONS])[0]
    assert (veto(novelty, doubled(RUN)), veto(effect, doubled(RUN))) == (None, None)
    for scorer, alone, fault in ((novelty, NOVELTY, "negated:{}wrist_flex"), (effect, EFFECT, "stuck:{}wrist_flex")):
        step, joint = veto(alone, inject(fault.format(""), LAYOUT, RUN))
        assert veto(scorer, inject(fault.format("r_"), layout, doubled(RUN))) == (step, f"r_{joint}")


@pytest.mark.parametrize("rate", [10, 100])
def test_other_rates_pass_good_runs_and_hold_a_stuck_joint(rate):
    def resampled(episode):
        times = np.arange(0, len(episode.states) - 1, 30 / rate)
        both = np.hstack([episode.states, episode.actions])
        return Episode(*np.hsplit(np.array([np.interp(times, np.arange(len(both)), each) for each in both.T]).T, 2))

    layout, run = Layout(JOINTS, rate, LAYOUT.degree), resampled(RUN)
    novelty, effect = calibrate(layout, [Novelty, Effect], [resampled(each) for each in DEMONSTRATIONS])[0]
    assert (veto(novelty, run), veto(effect, run)) == (None, None)
    assert 2 < veto(effect, inject("stuck", layout, run, 2 * rate))[0] / rate <= 2.5


def test_the_point_prediction_follows_the_action():
    model = NOVELTY.model
    predicted = model.predict(RUN.as_steps())
    assert np.abs(predicted[:-1] - RUN.states[1:]).mean() < 0.1 * np.abs(np.diff(RUN.states, axis=0)).mean()
    np.testing.assert_allclose(model.predict(live(RUN, 60, model.history))[0], predicted[60])


def test_the_model_stays_small_and_keeps_a_rare_pose():
    poses = np.random.default_rng(0).uniform(-50, 50, (50_000, 6))
    poses[123] = 150
    arrays = WorldModel.fit(LAYOUT, [Episode(poses, poses)])
    assert len(arrays["landmarks"]) <= LANDMARKS
    assert WorldModel(arrays).departure(poses[123:124]).max() < 1e-9


def test_real_held_out_episodes_pass_and_their_faults_are_held(data):
    dataset = Dataset(data / "robby-chess" / "v1")
    episodes = [dataset.episode(index) for index in dataset.indices]
    model = fit(LAYOUT, episodes[:15])
    assert sum(bool(blocks(model, episode)) for episode in episodes[15:]) <= 1
    for episode in episodes[15:]:
        for fault in ("halved", "units", "gripper"):
            assert 80 <= blocks(model, inject(fault, LAYOUT, episode, 80))[0].start <= 83


def test_a_loosely_held_wrist_does_not_excuse_a_drift_of_the_shoulder():
    bump = np.outer(np.exp(-(((np.arange(180) - 45) / 12) ** 2)), np.eye(6)[4])
    loose = [follow(commands(seed) + 50 * (seed == 0) * bump) for seed in range(10)]
    (novelty,), _ = calibrate(LAYOUT, [Novelty], loose)
    drifting = inject("drift:shoulder_pan", LAYOUT, RUN, 130)
    assert veto(novelty, drifting) == veto(NOVELTY, drifting)
    assert veto(novelty, drifting)[1] == "shoulder_pan"


def test_the_corridor_is_narrow_where_the_demonstrations_are_slow_and_wide_in_transit():
    path = np.outer(np.concatenate([np.linspace(0, 60, 120), np.linspace(60, 300, 40)]), np.eye(6)[0])
    model = WorldModel(WorldModel.fit(LAYOUT, [Episode(path, path)]))
    np.testing.assert_allclose(model.departure(path[[20, 145]] + 20 * np.eye(6)[1])[:, 1], [20, 10])
