"""The graph, the filter and the blend, on a made-up swing that passes each pose twice."""

from dataclasses import replace

import numpy as np
import pytest
import toy
from scene import NAMES

from contract_gateway.recordings.dataset import Dataset
from safety_gate import Episode, Layout
from safety_gate.errors import Refusal
from safety_gate.guidance import fitting, slip
from safety_gate.guidance.correction import RETURN
from safety_gate.guidance.fitting import fit_guidance
from safety_gate.guidance.graph import Graph
from safety_gate.guidance.guide import Guide
from safety_gate.guidance.network import Network
from safety_gate.guidance.rehearsal import follow

LAYOUT = Layout(NAMES, 30, (1.0,) * 6)
DEMONSTRATIONS = [Episode(*toy.run(seed)) for seed in range(24)]
STATES, ACTIONS = toy.run(100)
ASIDE = np.array([0, 0, 0, 0, 15.0, 0])


@pytest.fixture(scope="module")
def arrays():
    return fit_guidance(LAYOUT, DEMONSTRATIONS)


@pytest.fixture(scope="module")
def guide(arrays):
    return Guide(LAYOUT, arrays)


def moments(guide, states, actions):
    return follow(LAYOUT, guide.tracker, states, actions, None)


def progress(guide, states):
    return np.array([guide.tracker.read(moment).progress for moment in moments(guide, states, states)])


def test_edges_go_forward_to_other_demonstrations_and_to_other_tasks_at_the_same_phase():
    other = [Episode(each.states + ASIDE, each.actions + ASIDE) for each in DEMONSTRATIONS[:3]]
    graph = Graph.of(LAYOUT, DEMONSTRATIONS[:3] + other, ["swing"] * 3 + ["other"] * 3)
    run, last = graph.spans[:, 0], graph.spans[:, 1] + 5 > graph.spans[:, 2]
    assert (graph.spans[graph.forward, 1] == graph.spans[:, 1] + 5 * ~last).all()
    assert (run[graph.beside] != run[:, None]).all() and (graph.task[graph.beside] == graph.task[:, None]).all()
    assert (graph.task[graph.across] != graph.task[:, None]).all()
    assert np.abs(graph.phase[graph.across] - graph.phase[:, None]).max() < 0.05


def test_no_transition_goes_backward(guide):
    graph, edges = guide.tracker.filter.graph, guide.tracker.filter.edges
    assert (graph.phase[edges] >= graph.phase[:, None]).all()


def test_the_way_out_is_told_from_the_way_back(guide):
    found = progress(guide, STATES)
    assert np.abs(STATES[25] - STATES[69]).max() < 3
    assert found[25] < 0.4 < 0.7 < found[69]
    assert np.diff(found).min() > -0.01


def test_the_segment_is_what_the_arm_does_next(guide):
    segment = guide.tracker.read(moments(guide, STATES, ACTIONS)[32])
    assert np.abs(segment.states - STATES[32:62]).max() < 4 < np.ptp(STATES[32:62, 0])


def test_an_arm_that_waits_before_it_starts_has_not_finished(guide):
    assert progress(guide, np.tile(STATES[0], (300, 1))).max() < 0.1


def test_a_run_is_picked_up_midway(guide):
    assert progress(guide, STATES[40:])[10] == pytest.approx(progress(guide, STATES)[50], abs=0.1)


def test_inside_its_basin_even_a_strange_chunk_is_left_exactly_alone(guide):
    for at, moment in enumerate(moments(guide, STATES, ACTIONS)[:80]):
        chunk = ACTIONS[at : at + 20] + ASIDE
        steered = guide.steer(moment, chunk)
        assert steered.weight == 0 and steered.chunk is chunk


@pytest.mark.parametrize("rows", [1, 24, 200])
def test_a_drifted_arm_is_led_to_the_boundary_with_no_jump_and_the_gripper_untouched(guide, rows):
    moment = moments(guide, STATES + ASIDE, ACTIONS + ASIDE)[20]
    chunk = (ACTIONS + ASIDE).take(20 + np.arange(rows), axis=0, mode="clip")
    steered = guide.steer(moment, chunk)
    change = steered.chunk - chunk
    assert steered.weight > 0.7 and not change[:, 5].any()
    assert -RETURN / 30 - 0.5 < change[0, 4] < 0
    assert np.abs(np.diff(change, axis=0)).max(initial=0) < RETURN / 30 + 1
    if rows > 1:
        assert 1 < ASIDE[4] + change[20, 4] < 8  # most of the way, and not to the centre
    if rows > 60:
        assert not change[60:].any()


def test_a_wrong_retrieval_gets_little_weight(guide):
    clean = moments(guide, STATES, ACTIONS)
    misled = replace(clean[20], belief=clean[50].belief)
    moment = follow(LAYOUT, guide.tracker, STATES[21:26], ACTIONS[21:26], misled)[-1]
    assert 0 < guide.steer(moment, ACTIONS[25:45]).weight < 0.3


@pytest.mark.parametrize(("bias", "answer"), [(2, 1.7), (20, slip.LARGEST)])
def test_a_lasting_slip_is_made_up_for_up_to_a_limit(guide, arrays, bias, answer):
    wide = Guide(LAYOUT, arrays | {"basins/widths": 100 * arrays["basins/widths"]})
    moment = moments(guide, STATES + bias * np.eye(6)[4], ACTIONS)[30]
    steered = wide.steer(moment, ACTIONS[30:50])
    assert (ACTIONS[49] - steered.chunk[-1])[4] == pytest.approx(steered.weight * answer, rel=0.1)
    assert steered.weight > 0.5


def test_a_knock_that_has_passed_is_not_answered(guide):
    knocked = STATES.copy()
    knocked[15:22] += ASIDE
    assert guide.steer(moments(guide, knocked, ACTIONS)[35], ACTIONS[35:55]).weight == 0


def test_a_finished_task_may_start_over(guide):
    again = moments(guide, np.vstack([STATES, STATES]), np.vstack([ACTIONS, ACTIONS]))
    assert {guide.steer(again[90 + at], ACTIONS[at : at + 20]).weight for at in range(0, 60, 5)} == {0}


def test_hand_guided_data_in_radians_steers_the_pose_and_says_nothing_of_slip():
    layout = Layout(NAMES, 30, (np.radians(1),) * 6)
    fitted = fit_guidance(layout, [Episode(*[np.radians(each.states)] * 2) for each in DEMONSTRATIONS[:12]])
    guide = Guide(layout, fitted)
    moment = follow(layout, guide.tracker, STATES + ASIDE, ACTIONS + ASIDE, None)[20]
    chunk = np.radians(STATES + ASIDE)[20:44]
    assert np.isinf(fitted["slack"]).all()
    assert -15 < np.degrees(guide.steer(moment, chunk).chunk - chunk)[20, 4] < -3


def test_too_few_too_short_or_too_many_demonstrations_are_refused(monkeypatch):
    with pytest.raises(Refusal, match="needs 8 demonstrations longer than 1 s, and there are 7"):
        fit_guidance(LAYOUT, [*DEMONSTRATIONS[:7], Episode(STATES[:20], ACTIONS[:20])])
    monkeypatch.setattr(fitting, "MOST_FRAMES", 1000)
    with pytest.raises(Refusal, match="at most 1000 frames, not 2160"):
        fit_guidance(LAYOUT, DEMONSTRATIONS)


def test_the_network_learns_what_no_line_can():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 2))
    wanted = np.abs(inputs[:, :1] - inputs[:, 1:])
    network = Network.fit(inputs, (16, 16, 1), lambda outputs, rows: outputs - wanted[rows], 500, random)
    assert np.abs(network(inputs) - wanted).mean() < 0.1


def test_on_real_episodes_the_filter_jumps_back_a_tenth_as_often_as_nearest_neighbour(data):
    dataset = Dataset(data / "robby-chess" / "v1")
    episodes = [dataset.episode(index) for index in dataset.indices]
    guide = Guide(LAYOUT, fit_guidance(LAYOUT, episodes[:15]))
    graph, ours, theirs = guide.tracker.filter.graph, 0, 0
    for episode in episodes[15:]:
        nearest = np.square(episode.states[::5, None] - graph.states[graph.spans[:, 1]]).sum(axis=2).argmin(axis=1)
        theirs += (np.diff(graph.phase[nearest]) < -0.05).sum()
        ours += (np.diff(progress(guide, episode.states)[::5]) < -0.05).sum()
    assert 10 * ours < theirs
