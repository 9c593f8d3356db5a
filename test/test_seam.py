from dataclasses import replace

import numpy as np
import pytest
from servo_arm import LAYOUT, commands, demonstrations, follow

from safety_gate import Guard, fit
from safety_gate.scorers.seam import Seam


def chunked(seed, error=1.0):
    """A policy's run, whose chunks of 20 arrive every 10 steps and differ from the last by `error` degrees."""
    run = follow(commands(seed))
    seams = {at: (run.actions[at : at + 20], run.actions[at : at + 10] + error) for at in range(10, 160, 10)}
    return replace(run, seams=seams)


def first_hold(model, swerve):
    """Every other chunk plans to swerve, but is replaced before it does."""
    guard, run = Guard(model), follow(commands(100))
    for step in range(100):
        chunk = run.actions[step : step + 20].copy()
        chunk[:, 0] += swerve * (step >= 50 and step % 2) * np.minimum(np.arange(20) / 4, 1)
        decision = guard.check(step / 30, run.states[step], chunk)
        if decision.outcome == "hold":
            return step, decision.cause.kind, decision.cause.channel
    return None


def seam_only(runs):
    return fit(LAYOUT, demonstrations(), calibrate_on=runs, scorers=[Seam])


@pytest.mark.parametrize(("with_chunks", "active"), [(0, False), (1, False), (4, True)])
def test_chunks_are_compared_only_where_the_calibration_runs_have_them(with_chunks, active):
    runs = [chunked(seed) if seed < with_chunks else follow(commands(seed)) for seed in range(4)]
    assert ("seam" in fit(LAYOUT, demonstrations(3), calibrate_on=runs).scales) == active


def test_a_policy_that_changes_its_mind_is_held_and_one_that_wavers_is_not():
    model = seam_only([chunked(seed) for seed in range(4)])
    assert first_hold(model, 8) is None
    assert first_hold(model, 25) == (51, "seam", "shoulder_pan")


def test_the_limit_widens_to_what_the_policys_good_runs_do():
    assert first_hold(seam_only([chunked(seed, 25) for seed in range(4)]), 25) is None
