"""What an estimate says survives frames, orders and readouts; what is malformed is no evidence."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from contract_gateway.contract import degradations, interventions, readouts
from safety_gate.errors import Refusal
from safety_gate.estimate import BASE, UNITS, Contact, Estimate, Frame, Hypothesis, Miss, Provenance, Reading
from safety_gate.frames import express, flat, square
from safety_gate.hypotheses import log_ratio, posterior

EYE = flat(np.eye(3))
HERE, THERE = (0.2, 0.0, 0.0), (0.2, 0.1, 0.0)
TWO = Estimate(HERE, hypotheses=(Hypothesis(0.6, HERE, EYE), Hypothesis(0.3, THERE, EYE)), unit="m", frame=BASE)
TURNED = Frame("turned", (1.0, 0.0, 0.0), (math.sqrt(0.5), 0.0, 0.0, math.sqrt(0.5)))  # a quarter turn to the left

seeds = st.integers(0, 2**32)
few = settings(max_examples=40)


def any_frame(random):
    turn, convention = random.normal(size=4), str(random.choice(["on_robot", "by_robot"]))
    return Frame("any", flat(random.normal(size=3)), flat(turn / np.linalg.norm(turn)), convention)


@st.composite
def estimates(draw):
    random, unit = np.random.default_rng(draw(seeds)), draw(st.sampled_from(list(UNITS)))
    size = len(UNITS[unit][1])
    shares = np.array(draw(st.lists(st.sampled_from([0, 1e-9, 1, 1, 5]), min_size=2, max_size=7).filter(any)))

    def gaussian():
        root = random.normal(size=(size, size))
        return flat(random.normal(size=size)), flat(root @ root.T)

    hypotheses = tuple(
        Hypothesis(weight, *gaussian(), (Reading("a", *gaussian()),), (Miss("b", 0.9, 0.1),) * draw(st.integers(0, 2)))
        for weight in (shares / shares.sum())[1:].tolist()
    )
    contact = Contact(flat(random.normal(size=3)), (0.0, 0.6, 0.8), flat(random.normal(size=3)), (1.0, 2.0, 3.0))
    values, covariance = gaussian()
    return Estimate(values, b"", "", covariance, hypotheses, unit, any_frame(random), contacts=(contact,))


def numbers(thing):
    if isinstance(thing, msgspec.Struct):
        thing = msgspec.structs.astuple(thing)
    if isinstance(thing, tuple):
        return [number for part in thing for number in numbers(part)]
    return [thing] if isinstance(thing, float) else []


def test_a_plain_estimate_pays_for_nothing_else():
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(Estimate((1.0,)))) == {"values": [1.0]}


@few
@given(estimates(), seeds)
def test_a_round_trip_through_any_frame_and_unit_changes_nothing(estimate, seed):
    random = np.random.default_rng(seed)
    away = express(interventions.reframed(estimate, random), any_frame(random))
    away = msgspec.msgpack.decode(msgspec.msgpack.encode(away), type=Estimate)
    assert (estimate.defect(), away.defect()) == ("", "")
    assert away.values != pytest.approx(estimate.values)
    assert numbers(express(away, estimate.frame, estimate.unit)) == pytest.approx(numbers(estimate), abs=1e-6)


def test_a_point_moves_and_turns_with_its_frame_but_a_velocity_only_turns():
    point = express(Estimate((100.0, 0.0, 0.0), covariance=flat(np.diag([4.0, 1, 1])), unit="mm", frame=TURNED))
    assert (point.values, point.unit) == (pytest.approx((1.0, 0.1, 0.0)), "m")
    assert square(point.covariance) * 1e6 == pytest.approx(np.diag([1, 4, 1]))
    velocity = Estimate((1.0, 0.0, 0.0), unit="m/s", frame=replace(TURNED, origin=None))
    assert express(velocity).values == pytest.approx((0, 1, 0))


def test_a_wrench_gains_the_moment_of_its_lever():
    tip = Frame("tip", (0.3, 0.0, 0.0), BASE.rotation)
    pressed = Estimate((0.0, 0.0, -10.0, 0.0, 0.0, 500.0), unit="N, N mm", frame=tip)
    assert express(pressed).values == pytest.approx((0, 0, -10, 0, 3, 0.5))
    assert express(pressed, replace(BASE, convention="by_robot")).values == pytest.approx((0, 0, 10, 0, -3, -0.5))


@pytest.mark.parametrize(
    ("estimate", "unit", "words"),
    [
        (Estimate((1.0,) * 6, unit="N, N m", frame=replace(TURNED, origin=None)), "", "no origin"),
        (replace(TWO, frame=Frame("tool")), "", "no rotation"),
        (replace(TWO, frame=None), "", "states its frame"),
        (replace(TWO, unit="furlong"), "", "a unit among"),
        (TWO, "N", "cannot be given in N"),
    ],
)
def test_what_cannot_be_converted_is_refused(estimate, unit, words):
    with pytest.raises(Refusal, match=words):
        express(estimate, unit=unit)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"covariance": (1.0,) * 4}, "covariance"),
        ({"covariance": flat(np.diag([1.0, 1, -1]))}, "covariance"),
        ({"covariance": flat(np.triu(np.ones((3, 3))))}, "covariance"),
        ({"covariance": (math.nan,) * 9}, "covariance"),
        ({"hypotheses": (Hypothesis(0.6, HERE),) * 2}, "weights"),
        ({"hypotheses": (Hypothesis(math.nan, HERE),)}, "weights"),
        ({"hypotheses": (Hypothesis(1.0, (0.0,)),)}, "1 values, not 3"),
        ({"hypotheses": (Hypothesis(1.0, (math.inf,) * 3),)}, "not finite"),
        ({"hypotheses": (Hypothesis(0.0, HERE),) * 65}, "more than 64"),
        ({"hypotheses": (Hypothesis(1.0, HERE, readings=(Reading("a", HERE, ()),)),)}, "covariance"),
        ({"hypotheses": (Hypothesis(1.0, HERE, misses=(Miss("a", 1.0),)),)}, "a miss"),
        ({"unit": "N, N m"}, "has 6"),
        ({"frame": Frame("x", BASE.origin, (2.0, 0.0, 0.0, 0.0))}, "quaternion"),
        ({"frame": Frame("x", (math.nan,) * 3)}, "origin"),
        ({"provenance": Provenance(correlations=(("a", "b", 1.5),))}, "correlation"),
        ({"contacts": (Contact(HERE, HERE),)}, "unit normal"),
    ],
)
def test_a_malformed_estimate_is_no_evidence(changes, words):
    assert words in replace(TWO, **changes).defect()


@few
@given(estimates(), st.integers(1, 8))
def test_the_top_k_conserve_mass_and_moments(estimate, k):
    modes, whole = readouts.top(estimate, k, residual="sufficient_stats"), readouts.mean(estimate)
    assert sum(each.weight for each in modes.kept) + modes.other == pytest.approx(1)
    if whole.weight:
        assert sum(each.weight for each in readouts.top(estimate, k, "conditional").kept) == pytest.approx(1)
        again = readouts.mean(Estimate(hypotheses=modes.kept + (modes.rest,) * bool(modes.rest)))
        assert numbers(again) == pytest.approx(numbers(whole), abs=1e-6)
    assert readouts.top(estimate, k, residual="drop").other is None


@few
@given(estimates(), seeds)
def test_no_readout_depends_on_the_order_of_hypotheses(estimate, seed):
    other = interventions.permuted(estimate, np.random.default_rng(seed))
    assert len(estimate.hypotheses) == 1 or other.hypotheses[0] != estimate.hypotheses[0]
    for read in (
        readouts.likeliest,
        readouts.mean,
        lambda each: readouts.top(each, 2, "conditional", "sufficient_stats"),
        lambda each: readouts.sample(each, np.random.default_rng(seed)),
    ):
        assert read(other) == read(estimate)


def test_samples_follow_the_weights_and_may_be_none_of_them():
    random = np.random.default_rng(0)
    drawn = [(each := readouts.sample(TWO, random)) and each.values for _ in range(1000)]
    assert [drawn.count(values) / 1000 for values in (HERE, THERE, None)] == pytest.approx([0.6, 0.3, 0.1], abs=0.04)


def test_a_miss_counts_by_its_likelihood_ratio_and_a_blocked_view_not_at_all():
    def after(miss):
        return posterior(replace(TWO, hypotheses=(replace(TWO.hypotheses[0], misses=(miss,)), TWO.hypotheses[1])))

    assert log_ratio(Miss("side", 0.9, 0.5)) == pytest.approx(math.log(0.2))
    assert [each.weight for each in after(Miss("side", 0.9))] == pytest.approx([0.3 / 0.46, 0.06 / 0.46])
    assert after(Miss("side", 0.9))[0].values == THERE
    assert after(Miss("side", 0.0)) == posterior(TWO)


def test_age_widens_an_estimate_and_never_scales_it():
    slot, best = degradations.fresh(TWO), readouts.likeliest(TWO)
    trusted = readouts.trust(degradations.stale(slot, 2.0).channel, half_life=1.0)
    assert readouts.inflate(best, trusted) == replace(best, covariance=flat(4 * np.eye(3)))
    assert readouts.trust(degradations.stale(slot, 1e9).channel, 1.0) == readouts.LEAST_TRUST
    later = readouts.propagate(best, 2.0, drift=0.5, velocity=(0, 0.05, 0))
    assert (later.values, later.covariance) == (pytest.approx(THERE), flat(2 * np.eye(3)))
    assert readouts.trust(degradations.invalid(slot).channel, 1.0) is None
    assert readouts.trust(degradations.mask(slot).channel, 1.0) is None
    with pytest.raises(Refusal, match="without a payload"):
        readouts.trust(replace(slot.channel, available=False), 1.0)


def test_errors_that_sources_share_are_not_counted_twice():
    seen = Hypothesis(1.0, HERE, readings=(Reading("a", HERE, EYE), Reading("b", THERE, EYE)))
    for correlation, variance in ((0.0, 0.5), (0.5, 0.75), (1.0, 1.0)):
        fused = readouts.fuse(seen, Provenance(correlations=(("b", "a", correlation),)))
        assert fused.values == pytest.approx((0.2, 0.05, 0))
        assert square(fused.covariance) == pytest.approx(variance * np.eye(3), abs=0.01)
    three = replace(seen, readings=(*seen.readings, Reading("c", (9.0, 0.0, 0.0), EYE)))
    assert [pair[2] for pair in readouts.disagreements(three.readings)] == ["c", "c", "b"]
    with pytest.raises(Refusal, match="correlations"):
        readouts.fuse(three, Provenance(correlations=(("a", "b", 0.9), ("b", "c", 0.9), ("a", "c", -0.9))))
    assert readouts.source_mask(replace(TWO, provenance=Provenance(("b",))), "abc").tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("degrade", "changed"),
    [
        (degradations.mask, {"estimate", "available", "valid", "age", "interval"}),
        (degradations.missing, {"estimate", "available", "valid", "age", "interval", "health"}),
        (lambda slot: degradations.stale(slot, 1.0), {"age"}),
        (lambda slot: degradations.latency(slot, 1.0, 0.1), {"estimate", "age", "latency"}),
        (lambda slot: degradations.bias(slot, 0.1), {"estimate"}),
        (lambda s: degradations.corruption(s, 1, np.random.default_rng(0)), {"estimate", "valid", "reason", "detail"}),
    ],
)
def test_a_degradation_changes_only_its_own_fields(degrade, changed):
    slots = degradations.fresh(TWO), degrade(degradations.fresh(TWO))
    before, after = ({"estimate": slot.estimate} | msgspec.structs.asdict(slot.channel) for slot in slots)
    assert {name for name in before if before[name] != after[name]} == changed


def test_the_losses_count_only_a_changed_action_and_falling_caution():
    assert interventions.equivariance_loss(np.array([[3.0, 4], [0, 0]]), np.zeros((2, 2))) == 12.5
    assert interventions.order_loss(np.array([[0.1, 0.1, 0.9]])) == 0
    assert interventions.order_loss(np.array([[0.5, 0.2, 0.4]])) == pytest.approx(0.3 + 0.1)
    assert interventions.order_loss(np.array([[0.5, 0.5]]), margin=0.1) == pytest.approx(0.1)


def test_the_losses_train_a_network():
    torch = pytest.importorskip("torch")
    caution, action = torch.tensor([[0.9, 0.5, 0.1]], requires_grad=True), torch.ones((1, 2), requires_grad=True)
    (interventions.order_loss(caution) + interventions.equivariance_loss(action, torch.zeros(1, 2))).backward()
    assert (caution.grad.tolist(), action.grad.tolist()) == ([[2, 0, -2]], [[2, 2]])
