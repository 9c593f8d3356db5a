import numpy as np
import pytest
from servo_arm import JOINTS, LAYOUT, commands, follow

from contract_gateway.evaluation.action_faults import FAULTS, inject
from safety_gate.errors import Refusal
from safety_gate.layout import Layout
from safety_gate.steps import Episode

COUNTING = Episode(np.outer(np.arange(12.0), np.ones(6)), np.arange(12.0)[:, None] + 10 * np.arange(6))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_starts_a_third_of_the_way_in_and_leaves_the_recording_alone(fault):
    clean, kept = follow(commands(0)), follow(commands(0))
    faulty = inject(fault, LAYOUT, clean)
    for column, struck in (
        ("states", fault in ("stuck", "reversed-joint", "drift")),
        ("actions", fault not in ("stuck", "reversed-joint")),
    ):
        np.testing.assert_array_equal(getattr(clean, column), getattr(kept, column))
        changed = np.flatnonzero((getattr(faulty, column) != getattr(clean, column)).any(axis=1))
        assert 60 <= changed[0] < 66 if struck else not len(changed)


@pytest.mark.parametrize(
    ("fault", "joint", "expected"),
    [
        ("halved", 1, [5, 5.5, 6, 6.5]),
        ("swap:shoulder_lift,gripper", 1, [50, 51, 52, 53]),
        ("negated:elbow_flex", 2, [-20, -21, -22, -23]),
        ("negated:elbow_flex", 1, [10, 11, 12, 13]),
        ("units", 1, np.radians([10, 11, 12, 13])),
        ("gripper", 5, [50, 49, 48, 47]),
        ("offset", 0, [2, 3, 4, 5]),
        ("delay", 0, [0, 0, 0, 1]),
        ("hold", 0, [0, 0, 2, 2]),
        ("reversed-chunks", 0, [7, 6, 5, 4, 3, 2, 1, 0, 11, 10, 9, 8]),
        ("drift:shoulder_lift", 1, [10, 10, 10, 10]),  # a degree a step against the motion
    ],
)
def test_each_fault_gives_the_actions_that_it_is_named_for(fault, joint, expected):
    np.testing.assert_allclose(inject(fault, LAYOUT, COUNTING, 0).actions[: len(expected), joint], expected)


def test_a_joint_sticks_or_reverses_from_where_it_was():
    assert inject("stuck", LAYOUT, COUNTING, 2).states[:5, 0].tolist() == [0, 1, 2, 2, 2]
    assert inject("reversed-joint", LAYOUT, COUNTING, 2).states[:5, 0].tolist() == [0, 1, 2, 1, 0]


def test_wrong_units_on_an_arm_in_radians_are_degrees():
    layout = Layout(JOINTS, 30.0, (np.radians(1),) * 6)
    assert inject("units", layout, COUNTING, 0).actions[1, 0] == pytest.approx(57.296, abs=1e-3)


@pytest.mark.parametrize(
    ("fault", "start", "message"),
    [
        ("halfed", 0, "The faults are halved"),
        ("stuck:elbow", 0, "no joint named 'elbow'"),
        ("swap:gripper", 0, "two different joints"),
        ("swap:gripper,gripper", 0, "two different joints"),
        ("halved", 12, "episode of 12 steps"),
    ],
)
def test_a_fault_that_cannot_be_injected_is_refused(fault, start, message):
    with pytest.raises(Refusal, match=message):
        inject(fault, LAYOUT, COUNTING, start)
