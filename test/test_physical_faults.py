"""The simulated arm really follows a wrong command, behind the whole gate."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("mujoco")

from contract_gateway.config import load_config
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.world import JOINTS, World
from contract_gateway.terms import Terms


class Backwards(World):
    """One servo turns the wrong way from the first command on."""

    column = mirror = None

    def command(self, radians):
        radians = np.array(radians)
        if self.column is not None:
            self.mirror = 2 * radians[self.column] if self.mirror is None else self.mirror
            radians[self.column] = self.mirror - radians[self.column]
        super().command(radians)


@pytest.fixture(scope="module")
def policy(starter):
    return DemonstrationPolicy(starter / "demonstrations")


@pytest.mark.parametrize("joint", ["shoulder_pan", "elbow_flex"])
def test_a_joint_that_runs_backwards_latches_within_a_few_degrees(starter, policy, joint):
    terms = Terms.from_config(load_config(Path(__file__).parents[1] / "config/sim.yaml", gate=starter / "pick.gate"))
    policy.reset()
    with closing(Backwards(3)) as world:
        world.column = JOINTS.index(joint)
        ticks = [(contract.joints[world.column], step.decision) for contract, _, step in drive(world, terms, policy, 3)]
    held = next(at for at, (_, decision) in enumerate(ticks) if decision.latched)
    assert (ticks[held][1].cause.kind, ticks[held][1].cause.channel) == ("effect", joint)
    assert 1 < abs(ticks[held][0] - ticks[0][0]) < 6
    assert all(decision.outcome == "hold" for _, decision in ticks[held:])
    assert abs(ticks[-1][0] - ticks[held][0]) < 6
