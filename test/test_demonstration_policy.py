from contextlib import closing

import numpy as np
import pytest

from contract_gateway.contract.messages import Contract
from contract_gateway.contract.units import JointMap
from contract_gateway.policies.base import Observation
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.sim.demonstrations import record
from contract_gateway.sim.world import CAMERAS, JOINTS, RANGES, RATE, World

UNITS = JointMap.between(RANGES, "degrees")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations") / "cube"
    record(folder, 20, 0)
    return folder


@pytest.fixture(scope="module")
def policy(folder):
    return DemonstrationPolicy(folder)


def observe(tick, joints, frames):
    return Observation(joints, frames, Contract(1, tick, tick / RATE, {}, None, {}))


def drive(policy, seed, every=5, late=2, held=(), forget=None):
    """Whether the task was done, and the commands. The arm ramps back in after the `held` ticks."""
    policy.reset()
    with closing(World(seed)) as world:
        chunks, commands, ramp = {}, [UNITS.from_radians(world.data.ctrl)], 1
        for tick in range(270 + len(held)):
            if tick == forget:
                policy.reset()
            if tick % every == 0:
                frames = {camera: world.render(camera) for camera in CAMERAS}
                chunks[tick] = policy.act(observe(tick, UNITS.from_radians(world.positions), frames))
            ramp = 10 if tick in held else max(1, ramp - 1)
            if tick >= late and tick not in held:
                basis = (tick - late) // every * every
                commands.append(commands[-1] + (chunks[basis][tick - basis] - commands[-1]) / ramp)
                world.command(UNITS.to_radians(commands[-1]))
            world.advance(1 / RATE)
        return world.succeeded, np.array(commands)


def test_the_declaration_comes_from_the_recording(folder, policy):
    schema = policy.declaration.schema
    assert (schema.joints, schema.rate, schema.units, schema.cameras) == (JOINTS, RATE, None, CAMERAS)
    assert len(Dataset(folder).indices) == 20
    assert policy.declaration.statistics == Dataset(folder).statistics
    assert DemonstrationPolicy(folder, cameras=[]).declaration.dropped == tuple(CAMERAS)


@pytest.mark.parametrize(("every", "late"), [(1, 1), (3, 6), (10, 1), (10, 6)])
def test_unseen_cubes_are_placed_smoothly_and_the_arm_then_rests(policy, every, late):
    for seed in range(3):
        succeeded, commands = drive(policy, 10 * every + late + seed, every, late)
        assert succeeded
        assert np.abs(np.diff(commands, axis=0)).max() < 7
        assert np.ptp(commands[-20:], axis=0).max() < 1e-6


@pytest.mark.parametrize("start", range(20, 200, 22))
@pytest.mark.parametrize("restarted", [False, True])
def test_the_task_survives_a_hold_and_a_restart(policy, start, restarted):
    succeeded, commands = drive(policy, start, held=range(start, start + 60), forget=start + 40 if restarted else None)
    assert succeeded
    assert np.ptp(commands[-10:], axis=0).max() < 1e-6


def test_a_blind_arm_in_radians_waits_out_a_long_pause(tmp_path):
    path = np.interp(np.arange(150), [0, 40, 100, 140], [0, 1, 1, 2])[:, None] * [1, -0.5]
    with DatasetWriter(tmp_path / "blind", ("a", "b"), RATE, {}) as writer:
        for state, action in zip(np.vstack([path[:1], path[:-1]]), path, strict=True):
            writer.add(state, action, {})
        writer.end_episode("Move, wait, move")
    policy, joints, trace = DemonstrationPolicy(tmp_path / "blind"), path[0], []
    for tick in range(170):
        joints = policy.act(observe(tick, joints, {}))[0]
        trace.append(joints[0])
    assert [trace[50], trace[90], trace[-1]] == pytest.approx([1, 1, 2], abs=0.03)
