import numpy as np
import pytest
from servo_arm import LAYOUT, commands, demonstrations, follow

from safety_gate.calibration import calibrate, joint_limits
from safety_gate.errors import Refusal
from safety_gate.scorers.base import Scorer
from safety_gate.scorers.effect import Effect
from safety_gate.scorers.novelty import Novelty
from safety_gate.steps import Episode


class Height(Scorer):
    """Scores a step by its first joint's position."""

    name = "height"
    parts = ("shoulder_pan",)

    @classmethod
    def fit(cls, layout, episodes):
        return {"seen": np.array([episode.states[0, 0] for episode in episodes])}

    def score(self, steps):
        return steps.states[-steps.count :, :1]


def run(*heights):
    rows = np.outer(heights, np.ones(6))
    return Episode(rows, rows)


def limit(kind, episodes, **options):
    calibration = calibrate(LAYOUT, [kind], episodes, **options)[1]
    return calibration.scales[kind.name] * calibration.threshold


@pytest.mark.parametrize(("count", "rate"), [(9, 0.1), (19, 0.05), (99, 0.05), (99, 0.2)])
@pytest.mark.parametrize("checks", [1, 3, 8])
def test_more_scorers_add_no_false_blocks(count, rate, checks):
    random = np.random.default_rng(0)
    units, tails = 10.0 ** np.arange(checks), np.resize([0.2, 0.4, 0.1], checks)
    margin = calibrate(LAYOUT, [Height], [run(1), run(2)])[1].threshold
    blocked = []
    for _ in range(200):
        good, new = np.split(units * random.lognormal(0, tails, (count + 100, checks)), [count])
        blocked.append((new >= margin * joint_limits(good, np.zeros(checks), rate)).any(axis=1).mean())
    assert rate / 10 < np.mean(blocked) <= rate


def test_one_wild_scorer_does_not_blind_another():
    peaks = np.random.default_rng(0).uniform(1, 2, (19, 2))
    peaks[0, 0] = 1000
    wild, tame = joint_limits(peaks, np.zeros(2), 0.05)
    assert wild >= 1000
    assert peaks[:, 1].max() <= tame <= 1.3 * peaks[:, 1].max()


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_a_constant_scorer_passes_its_constant_and_leaves_the_others_alone(constant):
    peaks = np.random.default_rng(0).uniform(1, 2, (19, 1))
    flat, other = joint_limits(np.hstack([np.full((19, 1), constant), peaks]), np.zeros(2), 0.05)
    assert other == joint_limits(peaks, np.zeros(1), 0.05)[0]
    assert flat == pytest.approx(constant or 1.0, rel=0.02)


def test_spotless_demonstrations_do_not_make_two_degrees_a_fault():
    scorers, calibration = calibrate(LAYOUT, [Novelty, Effect], [follow(commands(0))] * 5)
    noisy = follow(commands(0) + np.random.default_rng(0).uniform(-2, 2, commands(0).shape))
    for scorer in scorers:
        assert scorer.score(noisy.as_steps()).max() / calibration.scales[scorer.name] < calibration.threshold


def test_an_episode_with_an_odd_pose_does_not_excuse_a_jump():
    odd = follow(commands(50) + np.array([0, 0, 0, 0, 120, 0]))
    (novelty,), calibration = calibrate(LAYOUT, [Novelty], [*demonstrations(), odd])
    actions = commands(100)
    actions[90:, 0] += 30
    assert novelty.score(follow(actions).as_steps())[90].max() >= calibration.threshold * calibration.scales["novelty"]


def test_no_episode_is_judged_by_a_scorer_that_was_fitted_on_it():
    class Memory(Height):
        def score(self, steps):
            return np.full((steps.count, 1), 0.0 if steps.states[0, 0] in self.arrays["seen"] else 50.0)

    episodes, reports = [run(height) for height in range(100)], []
    (scorer,), calibration = calibrate(LAYOUT, [Memory], episodes, (), 0.9, lambda *two: reports.append(two))
    assert calibration.scales["height"] == pytest.approx(50)
    assert len(scorer.arrays["seen"]) == 100
    assert reports == [(done, 11) for done in range(1, 12)]


def test_a_policys_runs_set_the_limit_in_place_of_the_demonstrations():
    assert 2 < limit(Height, [run(1), run(2)]) < 3
    assert 20 < limit(Height, [run(1)], calibrate_on=[run(10), run(20)]) < 30


def test_a_patient_scorer_is_calibrated_on_what_lasts():
    class Patient(Height):
        patience = 2

    assert 3 < limit(Patient, [run(1, 90, 1, 3, 3), run(1, 1)]) < 4
    assert 90 < limit(Patient, [run(90, 1, 1), run(1, 1)]) < 100  # the first step has nothing to wait for


@pytest.mark.parametrize(("count", "rate"), [(2, 1 / 3), (3, 0.25), (19, 0.05), (60, 0.05)])
def test_the_default_rate_is_one_that_the_episodes_support(count, rate):
    calibration = calibrate(LAYOUT, [Height], [run(*[1] * 300)] * count)[1]
    assert (calibration.episodes, calibration.false_block_rate) == (count, pytest.approx(rate))
    assert calibration.holds_per_hour == pytest.approx(rate * 360)


def test_episodes_of_one_or_two_steps_can_be_fitted():
    actions = commands(0)
    scorers, _ = calibrate(LAYOUT, [Novelty, Effect], [follow(actions[:1]), follow(actions[:2]), follow(actions)])
    assert [scorer.name for scorer in scorers] == ["novelty", "effect"]


def test_a_scorer_with_nothing_to_read_is_left_out():
    scorers, calibration = calibrate(LAYOUT, [Effect, Height], [run(1, 2), run(3, 4)])
    assert [scorer.name for scorer in scorers] == list(calibration.scales) == ["height"]


@pytest.mark.parametrize(
    ("episodes", "rate", "message"),
    [
        ([], None, "at least 2"),
        ([run(1)], None, "at least 2 episodes and has 1"),
        ([run(1)] * 20, 0.01, "at least 99 episodes, and there are 20"),
        *[([run(1)] * 20, rate, "between 0 and 1") for rate in (0, 1, -0.1, float("nan"))],
        ([run(1), run(1, 2, np.nan)], None, "Episode 1 .* nan as the state of shoulder_pan at step 2"),
        ([run(1), run()], None, "Episode 1 .* shape"),
        ([run(1), run(1, -1)], None, "height gave -1.0 at step 1 of episode 1"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(episodes, rate, message):
    with pytest.raises(Refusal, match=message):
        calibrate(LAYOUT, [Height], episodes, false_block_rate=rate)


def test_an_episode_that_alone_blunts_a_check_is_named():
    actions = commands(50)
    actions[90:, 3] += 40
    episodes = demonstrations()
    assert calibrate(LAYOUT, [Novelty], episodes)[1].bluntings == ()
    (blunting,) = calibrate(LAYOUT, [Novelty], [*episodes[:4], follow(actions), *episodes[4:]])[1].bluntings
    assert (blunting.episode, blunting.step >= 90, blunting.times > 2) == (4, True, True)
    assert "wrist_flex" in blunting.detail
