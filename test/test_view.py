from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import safety_gate
from contract_gateway.contract.images import from_compressed, thumbnail, to_jpeg
from contract_gateway.evaluation import view_faults
from contract_gateway.evaluation.replay import blocks
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.sim.expert import plan
from contract_gateway.sim.world import CAMERAS, JOINTS, World
from safety_gate import Episode, Layout, Steps
from safety_gate.layout import THUMBNAIL
from safety_gate.scorers.view import View

RATE = 10  # a third of the pictures to render
LAYOUT = Layout(JOINTS, RATE, (1.0,) * 6, tuple(CAMERAS))
MIDWAY = 25
MISHAPS = {
    "top knocked": (lambda world: world.knock("top", 10), {"top"}),
    "wrist knocked": (lambda world: world.knock("wrist", -13), {"wrist"}),
    "lights off": (lambda world: world.dim(0.3), set(CAMERAS)),
    "box on the table": (lambda world: world.intrude(), set(CAMERAS)),
}


def run(world, seed, mishap=None, start=0, steps=None, pause=0, compressed=False):
    world.reset(seed)
    actions = plan(world, seed)[::3][:steps]
    if pause:
        actions = np.insert(actions, [MIDWAY] * pause, actions[MIDWAY], axis=0)
    states, views = [], {camera: [] for camera in CAMERAS}
    for step, action in enumerate(actions):
        if mishap and step == start:
            mishap(world)
        states.append(world.positions)
        for camera, seen in views.items():
            frame = world.render(camera)
            seen.append(thumbnail(from_compressed(to_jpeg(frame, 30)) if compressed else frame))
        world.command(action)
        world.advance(1 / RATE)
    return Episode(np.degrees(states), np.degrees(actions), {name: np.array(seen) for name, seen in views.items()})


@pytest.fixture(scope="module")
def world():
    with closing(World()) as world:
        yield world


@pytest.fixture(scope="module")
def demonstrations(world):
    return [run(world, seed, compressed=True) for seed in range(100, 119)]


@pytest.fixture(scope="module")
def model(demonstrations):
    return safety_gate.fit(LAYOUT, demonstrations)


@pytest.fixture(scope="module")
def live(world):
    return run(world, 0)


def repainted(episode, paint):
    return replace(episode, views={camera: paint(view) for camera, view in episode.views.items()})


def assert_held(model, episode, start, cameras):
    first = blocks(model, episode)[0]
    assert (first.cause, first.stage) == ("view", "sensor")
    assert start <= first.start <= (start + 0.3 * model.layout.rate if start else 0)
    assert first.channel in cameras
    assert f"the {first.channel} camera" in first.detail


@pytest.mark.parametrize("start", [0, MIDWAY])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_holds_naming_the_camera_and_before_any_motion_if_it_came_first(world, model, mishap, start):
    cause, cameras = MISHAPS[mishap]
    assert_held(model, run(world, 1, cause, start, steps=start + 5), start, cameras)


@pytest.mark.parametrize("start", [0, MIDWAY])
@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("fault", [fault for fault in view_faults.FAULTS if fault != "hand"])
def test_a_fault_painted_into_one_camera_blames_that_camera(model, live, fault, camera, start):
    blamed = CAMERAS if fault == "swapped_cameras" else {camera}
    assert_held(model, view_faults.inject(live, fault, start, camera), start, blamed)


@pytest.mark.parametrize(("camera", "least"), [("top", 19), ("wrist", 11)])  # the wrist sees skin tones around the cube
def test_most_of_twenty_hands_are_held_in_time(model, live, camera, least):
    held = 0
    for seed, start in enumerate(range(5, 45, 2)):
        found = blocks(model, view_faults.inject(live, "hand", start, camera, seed))
        held += any(start <= block.start <= start + 0.3 * RATE and block.channel == camera for block in found)
    assert held >= least


def test_live_frames_pass_a_gate_fitted_on_compressed_ones(world, model):
    assert sum(bool(blocks(model, run(world, seed))) for seed in range(6)) <= 1


def test_drifting_exposure_passes(model, live):
    random = np.random.default_rng(0)
    assert not blocks(model, repainted(live, lambda view: view_faults.exposure_drift(view, random)))


@pytest.mark.parametrize("lag", [-2, 2])
def test_pictures_200_ms_out_of_step_pass(model, live, lag):
    assert not blocks(model, repainted(live, lambda view: view.take(np.arange(len(view)) - lag, 0, mode="clip")))


def test_the_cube_where_no_demonstration_had_it_passes(world, model):
    assert not blocks(model, run(world, 2, lambda world: world.place_cube(0.3, -0.03), steps=4))


@pytest.mark.parametrize("off", [-0.007, 0.007])
def test_a_grasp_a_few_millimetres_off_centre_passes(world, model, off):
    episode = run(world, 0, lambda world: world.place_cube(world.cube[0] + off, world.cube[1]))
    assert world.succeeded
    assert not blocks(model, episode)


def test_an_arm_that_waits_midway_passes(world, model):
    assert "view" not in {block.cause for block in blocks(model, run(world, 0, pause=15))}


def test_a_picture_from_another_stage_of_the_task_is_unlike_this_pose(model, live):
    stuck = repainted(live, lambda view: np.concatenate([view[:MIDWAY], view[:1].repeat(len(view) - MIDWAY, 0)]))
    assert_held(model, stuck, MIDWAY, CAMERAS)


def test_a_missing_camera_scores_nothing_and_the_other_is_still_watched(demonstrations, live):
    view = View(LAYOUT, View.fit(LAYOUT, demonstrations))
    scores = view.score(replace(live, views={"wrist": live.views["wrist"] // 4}).as_steps())
    top = np.array(view.parts) == "top"
    assert not scores[:, top].any()
    assert scores[:, ~top].max(axis=1).min() > 1


def test_one_step_scores_as_it_does_among_many(demonstrations, live):
    view = View(LAYOUT, View.fit(LAYOUT, demonstrations))
    for step, scores in enumerate(view.score(live.as_steps())):
        now = slice(step, step + 1)
        rows = live.states[now], live.actions[now], live.actions[now]
        alone = view.score(Steps(*rows, 1, {camera: seen[now] for camera, seen in live.views.items()}))
        np.testing.assert_allclose(alone[0], scores, atol=1e-5)


def test_radians_score_as_degrees_do(demonstrations, live):
    def scores(scale):
        layout = Layout(JOINTS, RATE, (scale,) * 6, LAYOUT.cameras)
        *fitted, tried = (replace(episode, states=episode.states * scale) for episode in (*demonstrations, live))
        return View(layout, View.fit(layout, fitted)).score(tried.as_steps())

    np.testing.assert_allclose(scores(1 / 64), scores(1.0))


def test_data_without_cameras_has_no_view_scorer(demonstrations):
    assert View.fit(LAYOUT, [replace(episode, views={}) for episode in demonstrations]) is None


def test_ten_times_the_episodes_make_no_larger_a_gate(demonstrations):
    assert sum(array.nbytes for array in View.fit(LAYOUT, demonstrations * 10).values()) < 3.2e6


@pytest.mark.parametrize("level", [0, 255])
def test_a_blank_camera_on_an_arm_that_never_moved_passes_and_a_change_does_not(level):
    blank = Episode(np.ones((1, 6)), np.ones((1, 6)), {"top": np.full((1, *THUMBNAIL), level, np.uint8)})
    view = View(LAYOUT, View.fit(LAYOUT, [blank]))
    assert view.score(blank.as_steps()).max() < 0.1
    assert 1 < view.score(repainted(blank, np.invert).as_steps()).max() < np.inf


def test_real_cameras_swapped_or_dark_hold_before_any_motion(data):
    dataset = Dataset(data / "fengnian-v21" / "first-test-3")
    layout = Layout(dataset.schema.joints, dataset.schema.rate, (1.0,) * 6, ("laptop", "phone"))
    episodes = [dataset.episode(index, layout.cameras) for index in (1, 2)]
    model = safety_gate.fit(layout, episodes, scorers=[View])
    assert not blocks(model, episodes[0])
    assert_held(model, view_faults.inject(episodes[0], "swapped_cameras"), 0, layout.cameras)
    for fault in ("lights_off", "knocked_camera"):
        assert_held(model, view_faults.inject(episodes[0], fault, camera="phone"), 0, {"phone"})
