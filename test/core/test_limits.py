"""The limits that demonstrations give."""

import math

import numpy as np
import pytest
from scene import NAMES, START, line, moved

from safety_gate import Episode, Layout
from safety_gate.kinematics import tip_height
from safety_gate.limits import Limits, Workspace

HALVES = Layout(NAMES, 30.0, (2.0,) * 6)  # two units to a degree, so that a forgotten conversion shows


def table(limits, joint):
    return [getattr(limits, name)[joint] for name in ("low", "high", "lowest", "highest", "speed", "jump", "stall")]


def test_an_arm_with_no_demonstrations_has_its_range_and_its_servos_speed():
    limits = Limits.of_range(HALVES, np.full(6, -50.0), np.full(6, 70.0))
    assert table(limits, 0) == [-50, 70, -110, 130, 24, 48, 24]


def test_fitted_limits_are_wide_of_every_state_and_action():
    quick, slow = line(START, -10, 11), line(START, 1, 51)
    limits = Limits.fit(HALVES, [Episode(quick / 2, quick), Episode(slow, slow - 1), Episode(quick[:1], quick[:1])])
    assert table(limits, 0) == pytest.approx([-135, 85, -195, 145, 15, 50, 24])
    assert table(limits, 3) == pytest.approx([-11, 41, -71, 101, 8, 36, 24])


@pytest.mark.parametrize(
    ("steps", "wobble", "pressed", "stall"), [(9, 4.0, 9, 45), (8, 0.0, 8, 24), (30, 4.1, 30, 24), (30, 0.0, 8, 24)]
)
def test_an_error_that_lasts_at_rest_is_an_end_stop_and_widens_the_stall_limit(steps, wobble, pressed, stall):
    states = np.array([moved(START, 2, wobble * (step % 2)) for step in range(steps)])
    actions = states.copy()
    actions[:pressed, 2] -= 30
    assert Limits.fit(HALVES, [Episode(states, actions)]).stall.tolist() == [24, 24, stall, 24, 24, 24]


def test_the_floor_is_just_under_the_lowest_command_unless_that_is_high_above_the_table():
    space = Workspace(0.0, ((0, 1, 2, 3, 4),), np.full(6, math.radians(1)), np.radians(moved(np.zeros(6), 1, 5)))
    low = np.array([0.0, 19, 79, 48, 0, 0])
    high, reaching = Episode(low[None], START[None]), Episode(START[None], low[None])
    assert space.under([high]).floor == 0.03
    assert space.under([high, reaching]).floor == pytest.approx(tip_height(np.radians(moved(low, 1, 5)[:5])) - 0.02)
