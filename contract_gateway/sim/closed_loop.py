"""A policy drives the simulated arm through the real stamper, handshake and gate, faster than real time."""

from collections.abc import Callable, Iterator, Mapping

from contract_gateway.contract.messages import Contract, Proposal, Step
from contract_gateway.loop import Loop
from contract_gateway.policies.base import Policy
from contract_gateway.sim.arm import JOINTS
from contract_gateway.sim.rig import Rig
from contract_gateway.terms import Terms
from safety_gate.estimate import Estimate
from safety_gate.layout import Pixels

Estimator = Callable[[float, Mapping[str, Pixels]], Mapping[str, Estimate]]  # the time and frames, to new estimates


def drive(
    world: Rig, terms: Terms, policy: Policy, seconds: float, latency: int = 1, estimate: Estimator | None = None
) -> Iterator[tuple[Contract, list[Proposal], Step]]:
    """Yields each tick's messages, so that the caller can watch, disturb the world or stop early."""
    loop, rate, units = Loop(terms, policy, latency), terms.robot.schema.rate, terms.robot.joint_map()
    stamper = loop.gateway.stamper
    for tick in range(-1, round(seconds * rate)):
        now = tick / rate
        stamper.joints(now, dict(zip(JOINTS, world.positions.tolist(), strict=True)))
        for camera in terms.robot.sizes:
            stamper.picture(camera, now, world.render(camera))
        for name, found in estimate(now, stamper.frames()).items() if estimate else ():
            stamper.estimate(name, now, found)
        if tick < 0:
            continue  # a channel counts from its second sample
        contract, proposals, step = loop.step(now)
        if step.decision.command is not None:
            world.command(units.to_radians(step.decision.command))
        world.advance(1 / rate)
        yield contract, proposals, step
