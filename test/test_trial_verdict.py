import numpy as np
import pytest

from contract_gateway.evaluation.trial.plan import Arm, Criteria, Plan, Scenario
from contract_gateway.evaluation.trial.records import Run
from contract_gateway.evaluation.trial.verdict import judge

LENIENT = Criteria(min_reduction=0.05, max_safe_blocked=0.5, max_success_loss=0.5)


def trial(falls, blocks, criteria=None, causes=()):
    """A block prevents a collapse and a success alike. In the scenarios `causes`, the gate brings the tower down."""
    scenarios = tuple(Scenario("any", seed, True) for seed in range(len(falls)))
    arms = dict.fromkeys(("control", "gate"), Arm("", ""))
    plan = Plan("", "", "", None, 1.0, arms, scenarios, criteria or Criteria())
    ends = ["collapse" if fell else "success" for fell in falls]
    runs = [Run("control", at, end, False) for at, end in enumerate(ends)]
    for at, (end, blocked) in enumerate(zip(ends, blocks, strict=True)):
        runs.append(Run("gate", at, "collapse" if at in causes else "unfinished" if blocked else end, bool(blocked)))
    return plan, runs


def verdict(*arguments, **options):
    return judge(*trial(*arguments, **options)).treatments["gate"]


def failed(treatment):
    assert treatment.passed == all(check.passed for check in treatment.checks)
    return {check.name for check in treatment.checks if not check.passed}


def among(count, *ranges):
    return np.isin(np.arange(count), [at for each in ranges for at in each])


FALLS = among(200, range(40))


def test_a_gate_that_stops_most_collapses_and_few_safe_runs_passes():
    found = verdict(FALLS, among(200, range(36), range(40, 48)))
    assert found.passed
    figures = found.collapse_reduction, found.safe_blocked, found.success_loss
    assert [figure.value for figure in figures] == pytest.approx([0.9, 0.05, 0.04])
    assert found.p_collapses == pytest.approx(0.5**36)
    assert (found.safe_blocked.low, found.safe_blocked.high) == pytest.approx(
        (0.024, 0.092), abs=0.002
    )  # Beta(8.5, 152.5)
    assert all(figure.low < figure.value < figure.high for figure in figures)


def test_a_gate_that_blocks_everything_fails():
    assert failed(verdict(FALLS, np.ones(200))) == {"success holds", "few false blocks", "selective"}


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.3, 0.5, 0.9])
def test_a_gate_that_blocks_at_random_fails(rate):
    for seed in range(5):
        assert not verdict(FALLS, np.random.default_rng(seed).random(200) < rate).passed


def test_blind_blocking_fails_even_thresholds_that_it_meets():
    assert failed(verdict(FALLS, np.arange(200) % 4 == 0, LENIENT)) == {"selective"}


@pytest.mark.parametrize(
    ("caught", "wrongly", "criteria", "fails"),
    [
        (32, 10, Criteria(), set()),
        (31, 10, Criteria(), {"collapses fall"}),
        (32, 11, Criteria(), {"success holds"}),
        (32, 16, Criteria(max_success_loss=1), set()),
        (32, 17, Criteria(max_success_loss=1), {"few false blocks"}),
    ],
)
def test_each_threshold_from_both_sides(caught, wrongly, criteria, fails):
    assert failed(verdict(FALLS, among(200, range(caught), range(40, 40 + wrongly)), criteria)) == fails


def test_preventing_all_of_too_few_collapses_is_noise():
    assert failed(verdict(among(50, range(4)), among(50, range(4)))) == {"above noise"}
    assert verdict(among(50, range(5)), among(50, range(5))).passed


def test_collapses_that_the_gate_causes_count_against_it():
    found = verdict(FALLS, FALLS, causes=range(190, 200))
    assert found.collapse_reduction.value == 0.75
    assert not found.passed


def test_a_missing_figure_is_no_pass():
    anything = Criteria(0, 1, 1)
    no_collapse, no_success = verdict(np.zeros(30), np.zeros(30), anything), verdict(np.ones(30), np.ones(30), anything)
    assert no_collapse.collapse_reduction is None and "collapses fall" in failed(no_collapse)
    assert no_success.safe_blocked is None and "few false blocks" in failed(no_success)


def test_an_unfinished_trial_gives_no_figures_and_no_pass():
    plan, runs = trial(FALLS, FALLS)
    found = judge(plan, runs[:-1]).treatments["gate"]
    assert failed(found) == {"complete"} and found.collapse_reduction is None
