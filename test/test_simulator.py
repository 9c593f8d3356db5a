import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import mujoco
import numpy as np
import pytest

from contract_gateway.sim.arm import HIGH, LOW, TICK
from contract_gateway.sim.expert import plan
from contract_gateway.sim.world import CAMERAS, RATE, World
from safety_gate.errors import Refusal
from safety_gate.kinematics import tip_height


@pytest.fixture
def world():
    with closing(World(0)) as world:
        yield world


def follow(world, commands):
    states = []
    for command in commands:
        states.append(world.positions)
        world.command(command)
        world.advance(1 / RATE)
    return np.array(states)


def test_tip_height_agrees_with_the_simulated_arm(world):
    poses = np.random.default_rng(0).uniform(LOW, HIGH, (50, 6))
    heights = []
    for pose in poses:
        world.data.qpos[:6] = pose
        mujoco.mj_kinematics(world.model, world.data)
        heights.append(world.data.site("tip").xpos[2])
    assert tip_height(poses[:, :5]) == pytest.approx(heights, abs=1e-6)
    assert tip_height(poses[0, :5]) == pytest.approx(heights[0], abs=1e-6)


def test_the_arm_trails_its_commands_in_whole_ticks(world):
    commands = plan(world, 0)
    states = follow(world, commands)
    assert np.argmin([np.std(commands[:-9, 0] - states[lag : lag - 9, 0]) for lag in range(9)]) in (3, 4)
    assert states / TICK == pytest.approx(np.rint(states / TICK))


def test_a_stretched_arm_sags_and_falls_without_torque(world):
    world.command(np.zeros(6))
    world.advance(3)
    assert 0.5 < np.degrees(world.positions[1]) < 4
    world.torque(False)
    world.advance(3)
    assert tip_height(world.positions[:5]) < 0.03
    world.torque(True)
    world.advance(3)
    assert tip_height(world.positions[:5]) > 0.2


def test_a_jammed_joint_stays_until_freed(world):
    start = world.positions
    world.jam("shoulder_pan", True)
    world.command(start + np.array([0.5, 0, 0, 0, 0.5, 0]))
    world.advance(1)
    assert world.positions[[0, 4]] - start[[0, 4]] == pytest.approx([0, 0.5], abs=0.02)
    world.jam("shoulder_pan", False)
    world.advance(1)
    assert world.positions[0] - start[0] == pytest.approx(0.5, abs=0.02)


def test_the_expert_succeeds_in_varied_scenes(world):
    for seed in range(20):
        world.reset(seed)
        assert not world.succeeded
        follow(world, plan(world, seed))
        assert world.succeeded, seed


def test_a_slippery_gripper_cannot_lift_the_cube(world):
    world.model.geom_friction[world.model.geom_priority > 0] = 1e-3
    follow(world, plan(world, 0))
    assert not world.succeeded


def test_reset_clears_faults_and_repeats_the_run(world):
    commands = plan(world, 0)
    states, picture = follow(world, commands), world.render("top")
    world.jam("elbow_flex", True)
    world.torque(False)
    world.knock("top")
    world.dim()
    world.intrude()
    world.reset(0)
    assert np.array_equal(follow(world, commands), states)
    assert np.array_equal(world.render("top"), picture)


@pytest.mark.parametrize("disturb", [lambda world: world.knock("top"), World.dim, World.intrude])
def test_a_disturbance_changes_the_view_more_than_sensor_noise(world, disturb):
    before = world.render("top").astype(int)
    assert before.shape == (*CAMERAS["top"][::-1], 3)
    assert 0 < np.abs(world.render("top") - before).max() <= 2
    disturb(world)
    assert (np.abs(world.render("top") - before) > 20).mean() > 0.02


def test_bad_requests_are_refused(world):
    with pytest.raises(Refusal, match="finite angles"):
        world.command([np.nan] * 6)
    with pytest.raises(Refusal, match="top, wrist"):
        world.render("side")
    with pytest.raises(Refusal, match="no joint"):
        world.jam("knee", True)
    with pytest.raises(Refusal, match="cannot advance"):
        world.advance(-1)


def test_without_egl_physics_runs_and_rendering_is_refused(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "absent.json")
    script = "from contract_gateway.sim.world import World; w = World(); w.advance(1); w.render('top')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Refusal: the simulator's cameras cannot start egl" in result.stderr


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_torch_can_train_after_a_picture_was_rendered():
    render = "from contract_gateway.sim.world import World; (world := World()).render('top'); world.close()"
    train = "import torch; torch.optim.Adam([torch.ones(1, requires_grad=True)]).step()"
    assert subprocess.run([sys.executable, "-c", f"{render}; {train}"]).returncode == 0
