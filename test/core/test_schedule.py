"""Which row of which chunk runs, and how motion resumes."""

import numpy as np
import pytest
from msgspec.structs import replace
from scene import FRESH, POLICY, START, Scene, line, moved


def test_a_chunk_runs_one_row_a_tick_then_rests_on_its_last_and_holds():
    scene = Scene().running()
    decisions = [scene.tick(line(START, 1, 3)), *scene.run(6)]
    assert [d.command[0] for d in decisions] == [0, 1, 2, 2, 2, 2, 2]
    assert [d.outcome for d in decisions] == ["execute"] * 6 + ["hold"]
    assert (decisions[-1].cause.kind, decisions[0].proposal) == ("waiting", scene.number)


def test_steps_that_never_ran_are_not_skipped():
    scene = Scene()
    scene.run(21)
    first = scene.tick(None, scene.proposal(line(START, 0.3, 20), ago=21))
    assert first.command == tuple(START)
    scene.run(4)
    seen = scene.goal.copy()
    scene.run(8)
    scene.tick(None, scene.proposal(line(seen, 0.3, 20), ago=9))
    scene.run(8)
    assert scene.steps()[:, 0] == pytest.approx(0.3)


def test_a_chunk_that_starts_from_a_lagging_arm_does_not_pull_it_back():
    scene = Scene()
    scene.follow[:] = 0.25  # three ticks behind
    scene.running().tick(line(START, 1, 40))
    for _ in range(5):
        scene.run(5)
        seen = scene.position.copy()
        scene.run(6)
        scene.tick(None, scene.proposal(line(seen, 1, 40), ago=6))
    assert scene.steps()[:, 0].min() >= 0
    assert scene.steps()[:, 0].max() <= 1.001
    assert scene.goal[0] > 55


def test_a_chunk_may_turn_back_and_skips_at_most_the_arms_lag():
    scene = Scene().running()
    assert [scene.tick(line(START, -1, 5)).command[0], scene.tick().command[0]] == [0, -1]
    assert scene.tick(line(moved(START, 0, -15), 1, 30)).proposed[0] == -15 + 8


def test_a_chunk_that_has_run_ahead_goes_on_from_the_last_command():
    scene = Scene().running()
    scene.tick(line(START, 2, 30)), scene.run(8)
    decision = scene.tick(None, scene.proposal(line(moved(START, 0, 10), 2, 30), ago=9))
    assert (scene.decisions[-2].command[0], decision.command[0]) == (16, 18)


def test_a_far_row_stays_due_while_the_command_ramps_to_it():
    scene = Scene()
    chunk = line(moved(START, 0, 20), 1, 5, joint=1)
    decisions = [scene.tick(chunk), *scene.run(14)]
    assert np.abs(scene.steps()[:6, 0]) == pytest.approx(0.4 * np.arange(2, 8))
    assert {d.proposed for d in decisions[:8]} == {tuple(chunk[0])}
    assert decisions[-1].command == tuple(chunk[-1])


@pytest.mark.parametrize("fault", ["repeated", "older basis", "old session", "late", "future", "overtaken"])
def test_a_stray_proposal_is_dropped_and_counted(fault):
    scene = Scene().running()
    if fault == "late":
        scene.run(100)
    scene.tick(line(START, 0, 50)) if fault != "late" else None
    scene.run(12)
    changes = {
        "repeated": {"number": scene.number},
        "older basis": {"ago": 14},
        "old session": {"session": "before"},
        "late": {"ago": 91},
        "future": {"ago": -1},
        "overtaken": {"ago": 12},
    }[fault]
    rows = line(moved(START, 0, 5), 0, 3 if fault == "overtaken" else 50)
    decision = scene.tick(None, scene.proposal(rows, **changes))
    assert (decision.command, decision.dropped) == (tuple(START), 1)


def test_a_single_step_that_comes_a_little_late_still_runs():
    scene = Scene().running()
    scene.run(5, START)
    scene.tick()
    assert scene.tick(None, scene.proposal(moved(START, 0, 1), ago=2)).command[0] == 1


def test_motion_resumes_only_from_a_proposal_computed_after_the_cause_cleared():
    scene = Scene().running()
    scene.tick(line(START, 1, 60))
    scene.channels["wrist"] = replace(FRESH, age=1.0)
    scene.run(5)
    scene.channels["wrist"] = FRESH
    waiting = [scene.tick(None, scene.proposal(line(START, 1, 60), ago=1)), scene.tick()]
    assert [(d.outcome, d.cause.kind) for d in waiting] == [("hold", "stale")] * 2
    resumed = scene.tick(None, scene.proposal(moved(START, 0, 10), ago=2))
    assert (resumed.cause.kind, resumed.command[0]) == ("ramp", pytest.approx(0.4))


def test_an_arm_that_was_moved_during_a_hold_resumes_from_where_it_is():
    scene = Scene().running()
    scene.run(6)
    scene.position[0], scene.follow[0] = 50.0, 0.0
    assert scene.tick(START).command[0] == pytest.approx(44 - 0.4)


@pytest.mark.parametrize("change", [{"episode": 1}, {"session": replace(POLICY, id="two")}])
def test_a_new_episode_forgets_the_chunk(change):
    scene = Scene().running()
    scene.tick(line(START, 1, 30))
    vars(scene).update(change)
    assert scene.tick(None, scene.proposal(START, ago=1)).outcome == "hold"
    assert scene.tick(START).outcome == "execute"
