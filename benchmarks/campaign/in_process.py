"""Random faults against the real stamper, handshake and gate, with simulated physics and a simulated clock."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from campaign import circle
from campaign.oracle import Fault, Trace, violations
from contract_gateway.contract.stamps import StampReader
from contract_gateway.evaluation.sabotage import ABSURD, MARK
from contract_gateway.loop import Loop
from contract_gateway.policies.base import Observation
from contract_gateway.sim.world import JOINTS, RATE, World
from contract_gateway.terms import Terms
from safety_gate.events import Notice, Ordered, Rivals
from safety_gate.layout import Floats

TICK = 1 / RATE
CHUNK = 21 * TICK + 0.1  # a chunk that was already certified runs to its end
# Seconds from each fault to its hold; None where the arm may go on.
REACTIONS = {
    **dict.fromkeys(("joints stop", "joints old"), 0.1 + TICK),
    **dict.fromkeys(("joints nan", "joints zero", "joints wrap", "camera black", "camera resized"), 0.0),
    **dict.fromkeys(("camera stops", "camera old"), 0.2 + TICK),
    "camera frozen": 0.2 + 3 * TICK,
    **dict.fromkeys(("chunk nan", "chunk absurd", "chunk narrow", "scorer raises", "policy hangs"), CHUNK),
    **dict.fromkeys(("policy dies", "stop", "rival", "overload"), 0.0),
    **dict.fromkeys(("clock steps", "joints flicker", "camera repeats", "new episode"), None),
}


class Unreliable(circle.Circle):
    def __init__(self, active: set[str]) -> None:
        self._active = active

    def act(self, observation: Observation) -> Floats:
        chunk = super().act(observation)
        chunk[5, 1] = (
            math.nan if "chunk nan" in self._active else ABSURD if "chunk absurd" in self._active else chunk[5, 1]
        )
        chunk[:, 5] += MARK * ("scorer raises" in self._active)
        return None if "policy hangs" in self._active else chunk[:, : 5 if "chunk narrow" in self._active else 6]


def draw(seed: int) -> list[Fault]:
    """One to three faults that may overlap, and may be there from the start. One in fifty outlasts the latch."""
    choose, faults = random.Random(seed), []
    for name in (names := choose.sample(sorted(REACTIONS), choose.randint(1, 3))):
        start = choose.randint(0, 25)
        length = 320 if choose.random() < 0.02 else choose.randint(1, 40)
        if name == "camera frozen" or (name.startswith("joints") and "joints wrap" in names):
            start = max(start, 3)  # a freeze or a wrap shows only against a good sample
        faults.append(Fault(name, (start - 0.5) * TICK, (start + length - 0.5) * TICK, REACTIONS[name]))
    return faults


def run(world: World, terms: Terms, seed: int) -> Iterator[str]:
    faults, active, trace = draw(seed), set[str](), Trace()
    circle.start(world, seed)
    loop, stamps = Loop(terms, Unreliable(active), latency=1 + seed % 4), (StampReader(), StampReader())
    cleared, recovered = max(fault.end for fault in faults), False
    for tick in range(round((cleared + 5) * RATE)):
        now, before = tick * TICK, set(active)
        active.clear()
        active.update(fault.name for fault in faults if fault.start <= now < fault.end)
        _sense(loop, world, stamps, active, tick)
        notices = _disturb(loop, active - before, before - active)
        if now > cleared + 0.3 and tick % 15 == 0:
            notices.append(Ordered("reset"))  # the operator, once everything is mended
        if (command := loop.step(now, notices)[2].decision.command) is not None:
            trace.goals.append((now, np.array(command)))
            world.command(circle.UNITS.to_radians(command))
        world.advance(TICK)
        trace.poses.append((now, circle.UNITS.from_radians(world.positions)))
        if recovered := now > cleared + 0.3 and trace.moving(max(cleared + 0.2, now - 0.3)):
            break
    return violations(trace, [_once_moving(_once_seen(fault, faults), trace) for fault in faults], recovered)


def _once_seen(fault: Fault, faults: list[Fault]) -> Fault:
    """One fault can hide another, whose time then runs from when it shows."""
    start = fault.start
    for other in faults:
        if other.name.startswith(f"{fault.name.split()[0]} stop") and other is not fault and other.start <= fault.start:
            start = max(start, min(other.end, other.start + other.reaction))  # no sample comes, spoiled or not
        if fault.name == "camera frozen" and other.name in ("camera black", "camera resized") and other.end < fault.end:
            start = max(start, other.end)  # the pixels change once more
    return replace(fault, start=start)


def _once_moving(fault: Fault, trace: Trace) -> Fault:
    """A repeated picture is no fault while the arm stands still, so its time runs from when the arm has moved."""
    if fault.name != "camera frozen":
        return fault
    poses = [(time, pose) for time, pose in trace.poses if time >= fault.start]
    moved = next((time for time, pose in poses if np.abs(pose - poses[0][1]).max() > 3), math.inf)
    return replace(fault, start=moved)


def _sense(loop: Loop, world: World, stamps: tuple[StampReader, StampReader], active: set[str], tick: int) -> None:
    now, stamper = tick * TICK, loop.gateway.stamper
    wall = 1.8e9 + now + 3600 * ("clock steps" in active)
    radians = world.positions
    radians[4] += math.tau * ("joints wrap" in active)
    radians = radians * (math.nan if "joints nan" in active else 0.0 if "joints zero" in active else 1.0)
    if "joints stop" not in active and not ("joints flicker" in active and tick % 2):
        latency = stamps[0].latency(wall - 0.7 * ("joints old" in active), now, wall)
        overloaded = ("elbow_flex",) * ("overload" in active)
        stamper.joints(now, dict(zip(JOINTS, radians.tolist(), strict=True)), latency, overloaded=overloaded)
    frame = circle.picture(0 if "camera frozen" in active else tick // 2 if "camera repeats" in active else tick)
    frame = frame[:10] if "camera resized" in active else frame * ("camera black" not in active)
    if "camera stops" not in active:
        stamper.picture("top", now, frame, stamps[1].latency(wall - 0.7 * ("camera old" in active), now, wall))


def _disturb(loop: Loop, began: set[str], ended: set[str]) -> list[Notice]:
    if "policy dies" in began:
        loop.gateway.close(on_purpose=False)
    if "policy dies" in ended:
        loop.connect()
    if "new episode" in began:
        loop.gateway.new_episode()
    rivals = [Rivals(int("rival" in began))] if "rival" in began | ended else []
    return [*rivals, *[Ordered("stop")] * ("stop" in began)]
