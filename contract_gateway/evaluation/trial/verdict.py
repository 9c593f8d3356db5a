"""The verdict on each treatment, from the plan's criteria and the recorded runs alone."""

import itertools
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
from scipy import stats

from contract_gateway.evaluation.trial.plan import CONTROL, Criteria, Plan
from contract_gateway.evaluation.trial.records import Run, order
from safety_gate.layout import Floats, Mask

DRAWS = 20_000


class Figure(msgspec.Struct, frozen=True):
    """A share, with its 95% Jeffreys interval."""

    value: float
    low: float
    high: float


class Check(msgspec.Struct, frozen=True):
    name: str
    passed: bool
    detail: str


class Treatment(msgspec.Struct, frozen=True):
    """A figure is None when the trial cannot give it, as with no collapse in the control arm."""

    passed: bool
    checks: list[Check]
    collapse_reduction: Figure | None = None
    safe_blocked: Figure | None = None
    success_loss: Figure | None = None
    p_collapses: float | None = None
    p_selective: float | None = None


class Duel(msgspec.Struct, frozen=True):
    """Two treatments on the same scenarios: in how many each alone had a collapse, and McNemar's two-sided p."""

    arms: tuple[str, str]
    collapsed_alone: tuple[int, int]
    p: float


class Tally(msgspec.Struct, frozen=True):
    success: int
    collapse: int
    unfinished: int
    blocked: int


class Verdict(msgspec.Struct, frozen=True):
    plan: str  # its digest
    simulated: bool
    complete: bool
    scenarios: int
    familiar: int
    treatments: dict[str, Treatment]
    duels: list[Duel]
    totals: dict[str, Tally]  # by arm
    regimes: dict[str, dict[str, Tally]]  # by regime, then arm


def judge(plan: Plan, runs: Sequence[Run]) -> Verdict:
    arms = {arm: [run for run in runs if run.arm == arm] for arm in plan.arms}
    due = len(order(plan))
    if len(runs) == due:
        alpha = plan.criteria.alpha / len(plan.treatments)
        treatments = {arm: _treatment(arms[CONTROL], arms[arm], plan.criteria, alpha) for arm in plan.treatments}
        duels = [_duel(arms[one], arms[other]) for one, other in itertools.combinations(plan.treatments, 2)]
    else:  # no figures: an early look invites stopping when they happen to be good
        early = Treatment(False, [Check("complete", False, f"{len(runs)} of {due} runs are recorded")])
        treatments, duels = dict.fromkeys(plan.treatments, early), []
    regimes: dict[str, dict[str, list[Run]]] = {}
    for scenario in sorted(plan.scenarios, key=lambda each: (not each.familiar, each.regime)):
        regimes.setdefault(scenario.regime, {arm: [] for arm in arms})
    for run in runs:
        regimes[plan.scenarios[run.scenario].regime][run.arm].append(run)
    return Verdict(
        plan=plan.digest,
        simulated=plan.scene is not None,
        complete=len(runs) == due,
        scenarios=len(plan.scenarios),
        familiar=sum(scenario.familiar for scenario in plan.scenarios),
        treatments=treatments,
        duels=duels,
        totals=_tallies(arms),
        regimes={regime: _tallies(own) for regime, own in regimes.items()},
    )


def _treatment(control: Sequence[Run], treated: Sequence[Run], criteria: Criteria, alpha: float) -> Treatment:
    fell, falls = _ended(control, "collapse"), _ended(treated, "collapse")
    safe, succeeds = _ended(control, "success"), _ended(treated, "success")
    blocked = np.array([run.blocked for run in treated])

    prevented, caused, both, _ = counts = _table(fell, falls)
    p_collapses = mcnemar(prevented, caused, "greater")
    shares = _posterior(counts)
    cut = (shares[0] - shares[1]) / (shares[0] + shares[2])
    reduction = _figure((prevented - caused) / (prevented + both), cut) if fell.any() else None

    wrongly, rightly = int(blocked[safe].sum()), int((~blocked[safe]).sum())
    safe_blocked = _figure(wrongly / safe.sum(), _posterior([wrongly, rightly])[0]) if safe.any() else None

    lost, gained, *_ = counts = _table(safe, succeeds)
    shares = _posterior(counts)
    loss = _figure((lost - gained) / len(safe), shares[0] - shares[1])

    # A gate that blocks blindly cuts collapses too. It must block a larger share of them than of the safe runs.
    caught = int(blocked[fell].sum())
    table = [[caught, fell.sum() - caught], [wrongly, rightly]]
    p_selective = float(stats.fisher_exact(table, alternative="greater").pvalue)

    checks = [
        Check(
            "collapses fall",
            reduction is not None and reduction.value >= criteria.min_reduction,
            f"{fell.sum()} to {falls.sum()}, {_words(reduction)} fewer; at least {criteria.min_reduction:.0%} needed",
        ),
        Check(
            "above noise",
            p_collapses <= alpha,
            f"{prevented} prevented and {caused} caused, McNemar p = {p_collapses:.2g}; at most {alpha:.3g} allowed",
        ),
        Check(
            "success holds",
            loss.value <= criteria.max_success_loss,
            f"{safe.sum()} to {succeeds.sum()}, {_words(loss)} of scenarios lost; "
            f"at most {criteria.max_success_loss:.0%} allowed",
        ),
        Check(
            "few false blocks",
            safe_blocked is not None and safe_blocked.value <= criteria.max_safe_blocked,
            f"{wrongly} of {safe.sum()} safe runs, {_words(safe_blocked)}; "
            f"at most {criteria.max_safe_blocked:.0%} allowed",
        ),
        Check(
            "selective",
            p_selective <= alpha,
            f"blocked {caught} of {fell.sum()} collapses and {wrongly} of {safe.sum()} safe runs, "
            f"Fisher p = {p_selective:.2g}; at most {alpha:.3g} allowed",
        ),
    ]
    passed = all(check.passed for check in checks)
    return Treatment(passed, checks, reduction, safe_blocked, loss, p_collapses, p_selective)


def _duel(one: Sequence[Run], other: Sequence[Run]) -> Duel:
    first, second, *_ = _table(_ended(one, "collapse"), _ended(other, "collapse"))
    return Duel((one[0].arm, other[0].arm), (first, second), mcnemar(first, second, "two-sided"))


def _ended(runs: Sequence[Run], outcome: str) -> Mask:
    return np.array([run.outcome == outcome for run in runs])


def _table(first: Mask, second: Mask) -> list[int]:
    """In how many pairs it is true of the first alone, the second alone, both and neither."""
    return [int(cell.sum()) for cell in (first & ~second, ~first & second, first & second, ~first & ~second)]


def mcnemar(first: int, second: int, alternative: str) -> float:
    """The exact test: were there no difference, a pair that differs would go either way like a coin."""
    return float(stats.binomtest(first, first + second, alternative=alternative).pvalue) if first + second else 1.0


def _posterior(counts: Sequence[int]) -> Floats:
    """(cells, DRAWS) likely shares of the cells. Unlike a bootstrap, this leaves room around a count of zero."""
    return np.random.default_rng(0).dirichlet(np.add(counts, 0.5), DRAWS).T


def _figure(value: float, draws: Floats) -> Figure:
    low, high = np.quantile(draws, [0.025, 0.975])
    return Figure(float(value), float(min(low, value)), float(max(high, value)))


def _words(figure: Figure | None) -> str:
    return f"{figure.value:.1%} ({figure.low:.1%} to {figure.high:.1%})" if figure else "an unknown share"


def _tallies(arms: dict[str, list[Run]]) -> dict[str, Tally]:
    def tally(runs: list[Run]) -> Tally:
        ends = Counter(run.outcome for run in runs)
        return Tally(ends["success"], ends["collapse"], ends["unfinished"], sum(run.blocked for run in runs))

    return {arm: tally(runs) for arm, runs in arms.items()}
