"""The gate lets an open hand come down only on what valid evidence puts under it."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scene import FRESH, LAYOUT, POLICY, Scene, model

pytest.importorskip("mujoco")

from contract_gateway.contract import interventions
from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.recordings.gate_file import Provenance
from contract_gateway.sim.lookalike import route
from contract_gateway.targeting import with_target
from safety_gate.errors import Refusal
from safety_gate.estimate import BASE, Estimate, Frame, Hypothesis, Miss
from safety_gate.events import Channel
from safety_gate.frames import flat
from safety_gate.outcome.grasp import CLEAR, hand

HERE, THERE = (0.22, 0.03, 0.0125), (0.22, 0.11, 0.0125)
STOPS = route.poses(np.array(HERE))
FITTED = Provenance(Schema(LAYOUT.joints, 30, "degrees"), Statistics((), ()))
GUARDED = with_target(model(), FITTED, "cube")[0]


def belief(here=1.0, sigma=0.002, misses=(), **changes):
    covariance = flat(np.eye(3) * sigma**2)
    hypotheses = Hypothesis(here, HERE, covariance), Hypothesis(1 - here, THERE, covariance, misses=misses)
    return replace(Estimate(HERE, hypotheses=hypotheses, unit="m", frame=BASE), **changes)


def decide(estimate, channel=FRESH, stops=(0, 1)):
    scene = Scene(layout=GUARDED.layout, certifiers=GUARDED.certifiers)
    scene.session = replace(POLICY, max_age=POLICY.max_age | {"cube": 0.2}, optional=("cube",))
    scene.position, scene.channels["cube"] = STOPS[stops[0]], channel
    scene.estimates = {"cube": estimate} if estimate else {}
    decision = scene.tick(np.vstack([np.linspace(*STOPS[[a, b]], 20) for a, b in pairwise(stops)]))
    assert (decision.outcome == "hold") == (decision.certificates["certifier:target"] != "safe")
    return decision.certificates["certifier:target"]


@pytest.mark.parametrize(
    ("estimate", "state"),
    [
        (belief(0.81), "safe"),
        (belief(0.79), "unknown"),
        (belief(0.19), "unsafe"),
        (belief(0.5, misses=(Miss("side", 0.9),)), "safe"),
        (belief(observability="partial"), "safe"),
        (belief(observability="unobservable"), "unknown"),
        (belief(sigma=0.02), "unknown"),
        (belief(frame=Frame("camera")), "unknown"),
        (Estimate(HERE, unit="m", frame=BASE), "unknown"),
        (interventions.reframed(belief(), np.random.default_rng(0)), "safe"),
    ],
)
def test_a_descent_is_certified_by_hypotheses_and_observability(estimate, state):
    assert decide(estimate) == state


@pytest.mark.parametrize("rows", [1, 2])
def test_an_arm_that_sags_does_not_slip_down_in_short_chunks(rows):
    scene = Scene(layout=GUARDED.layout, certifiers=GUARDED.certifiers)
    scene.session = replace(POLICY, max_age=POLICY.max_age | {"cube": 0.2}, optional=("cube",))
    scene.position, scene.sag[1], way = STOPS[0], -3.0, np.linspace(*STOPS[:2], 60)
    for step in range(len(way)):
        scene.tick(way[step : step + rows])
    heights = hand(route.UNITS.to_radians([scene.position, *(each.command for each in scene.decisions)]))[1]
    assert heights[0] < CLEAR <= heights[1:].min()


def test_setting_a_load_down_and_letting_go_needs_no_evidence():
    assert decide(None, Channel(), stops=(4, 5, 6, 7)) == "safe"


@settings(max_examples=40)
@given(
    st.floats(0, 1),
    st.floats(0, 0.05),
    st.sampled_from([{"valid": False}, {"valid": False, "reason": "frozen"}, {"age": 0.21}, {"available": False}]),
)
def test_invalid_evidence_alone_never_relaxes_the_constraint(weight, sigma, fault):
    assert decide(belief(weight, sigma), replace(FRESH, **fault)) == decide(None, Channel()) == "unknown"


@pytest.mark.parametrize(
    ("units", "options", "words"),
    [("radians", ("cube",), "degrees"), ("degrees", ("joints",), "3 values"), ("degrees", ("cube", 0.2), "no test")],
)
def test_a_certificate_that_could_not_work_is_refused(units, options, words):
    with pytest.raises(Refusal, match=words):
        with_target(model(), replace(FITTED, schema=replace(FITTED.schema, units=units)), *options)
