"""The gate decides alike in any units."""

import numpy as np
import pytest
from scene import NAMES, START, Scene, line, moved

from safety_gate import Gate, GateModel, Layout
from safety_gate.limits import Limits, Workspace


def story(degree):
    """A ramp, a seam, a cut-short hold, a creeping joint, a stall and a park: each decision, in degrees."""
    layout = Layout(NAMES, 30.0, (degree,) * 6, ("wrist",))
    limits = Limits.of_range(layout, np.full(6, -100.0 * degree), np.full(6, 100.0 * degree))
    floor = Workspace(0.0, ((0, 1, 2, 3, 4),), np.full(6, np.radians(1) / degree), np.zeros(6))
    limits = Limits(**vars(limits) | {"workspace": floor})
    scene, rest = Scene("teleoperation"), np.array([0.0, -102.8, 94.7, 72.2, 0.0, 0.0])
    scene.gate = Gate(GateModel(layout, limits, START * degree), "teleoperation", rest=rest * degree)
    scene.position = START * degree
    scene.run(20, moved(START, 0, 20) * degree)
    scene.tick(line(moved(START, 0, 20), 2, 30) * degree), scene.run(8)
    scene.tick(None, scene.proposal(line(moved(START, 0, 30), 2, 30) * degree, ago=9))
    scene.follow[0] = 0.01
    scene.run(30, moved(START, 0, 90) * degree), scene.run(6)
    scene.follow[0] = 0.0
    scene.run(40, START * degree)
    scene.follow[0] = 0.5
    scene.order("park"), scene.run(120)
    return [d.cause and d.cause.kind for d in scene.decisions], np.array([d.command for d in scene.decisions]) / degree


@pytest.mark.parametrize("degree", [1 / 64, 64.0])
def test_the_same_run_in_other_units_gets_the_same_decisions(degree):
    (kinds, commands), (other_kinds, other_commands) = story(1.0), story(degree)
    assert {"ramp", "waiting", "stall", "park", "parked"} <= set(kinds)
    assert (other_kinds, other_commands.tolist()) == (kinds, commands.tolist())
