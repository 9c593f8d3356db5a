"""The simulated arm, its policy and a gate fitted on the expert, in one process."""

from contextlib import closing

import pytest

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.loop import Loop
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.terms import Terms
from safety_gate.events import Ordered

world = pytest.importorskip("contract_gateway.sim.world")
closed_loop = pytest.importorskip("contract_gateway.sim.closed_loop")


@pytest.fixture(scope="module")
def bench(starter):
    with closing(world.World()) as scene:
        terms = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=starter / "pick.gate"))
        yield scene, terms, DemonstrationPolicy(starter / "demonstrations")


@pytest.mark.parametrize("latency", [1, 6, 9])
def test_a_good_policy_completes_the_task_with_no_hold(bench, latency):
    bench[0].reset(latency)
    outcomes = [step.decision.outcome for _, _, step in closed_loop.drive(*bench, 10, latency)]
    assert ("hold" in outcomes[latency:], bench[0].succeeded) == (False, True)


def test_an_arm_held_in_an_unfamiliar_pose_is_recovered_and_completes_the_task(bench):
    scene, terms, policy = bench
    scene.reset(3)
    scene.command([-1.3, *scene.positions[1:]])
    scene.advance(1.0)
    loop, decisions = Loop(terms, policy), []
    for tick in range(480):
        loop.gateway.stamper.joints(tick / 30, dict(zip(world.JOINTS, scene.positions.tolist(), strict=True)))
        for camera in world.CAMERAS:
            loop.gateway.stamper.picture(camera, tick / 30, scene.render(camera))
        decisions.append(loop.step(tick / 30, [Ordered("recover")] * (tick == 30))[2].decision)
        if decisions[-1].command:
            scene.command(terms.robot.joint_map().to_radians(decisions[-1].command))
        scene.advance(1 / 30)
    assert ({d.command for d in decisions[:30]}, decisions[29].cause.channel) == ({None}, "shoulder_pan")
    assert scene.succeeded
