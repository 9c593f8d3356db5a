"""Action faults in the simulator, in closed loop: the arm really follows the wrong command until the gate holds it.

python benchmarks/physical.py [--seed N] [--runs 10] [--clean 50]
"""

import argparse
import json
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.config import load_config
from contract_gateway.evaluation.action_faults import DRIFT_SPEED, FAULTS, inject
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.sim.closed_loop import drive
from contract_gateway.sim.starter import DEMONSTRATIONS, GATE, cached_starter
from contract_gateway.sim.world import JOINTS, RATE, World
from contract_gateway.terms import Terms
from safety_gate.diagnosis.monitor import Monitor
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

SECONDS = 8.1  # the task, and two looks of the live diagnosis
ONSET = 60  # ticks, about a third of the way in
AFTERMATH = 15  # ticks that the arm is watched after a hold
GROSS = ("halved", "swap", "negated", "units", "gripper")
# Where the fault lies: in the policy, so that the gate sees the wrong command, or in the driver, behind the gate.
TRIALS = [("policy", name) for name in (*GROSS, "drift", "hold", "reversed-chunks")]
TRIALS += [("driver", name) for name in (*GROSS, "reversed-joint", "stuck", "offset", "delay")]


class Miswired(World):
    """From ONSET on, the servos get another command than the gate sent."""

    def wire(self, terms: Terms, fault: str) -> None:
        self._fault, self._layout, self._units = fault, terms.robot.layout(), terms.robot.joint_map()
        self._sent: list[Floats] = []

    def command(self, radians: ArrayLike) -> None:
        self._sent.append(self._units.from_radians(radians))
        name, _, joint = self._fault.partition(":")
        if name == "stuck" and len(self._sent) == ONSET:
            self.jam(joint)
        elif name not in ("", "stuck") and len(self._sent) > ONSET:
            sent = np.array(self._sent)
            wrong = inject(self._fault, self._layout, Episode(sent, sent), ONSET)
            radians = self._units.to_radians((wrong.actions if FAULTS[name].actions else wrong.states)[-1])
        super().command(radians)


class Mistaken(Policy):
    """From ONSET on, every chunk has the fault. A drifting policy takes the arm to be on course."""

    def __init__(self, policy: Policy, layout: Layout, fault: str, way: float) -> None:
        self.declaration, self._policy, self._layout, self._fault, self._way = (
            policy.declaration,
            policy,
            layout,
            fault,
            way,
        )

    def act(self, observation: Observation) -> ArrayLike:
        since, (name, _, joint) = observation.contract.tick - ONSET, self._fault.partition(":")
        if since < 0:
            return self._policy.act(observation)
        if name != "drift":
            chunk = np.asarray(self._policy.act(observation))
            return inject(self._fault, self._layout, Episode(chunk, chunk), 0).actions
        step = self._way * DRIFT_SPEED / RATE * (np.array(JOINTS) == joint)
        chunk = np.asarray(self._policy.act(replace(observation, joints=observation.joints - max(0, since - 3) * step)))
        return chunk + np.outer(since + np.arange(len(chunk)), step)


@dataclass
class Run:
    states: Floats
    held: int | None  # the tick of the first hold, once the arm has moved
    cause: str
    diagnosis: str
    succeeded: bool


def perform(world: Miswired, terms: Terms, policy: Policy, scene: int, where: str = "", fault: str = "") -> Run:
    world.wire(terms, "")
    world.reset(scene)
    world.wire(terms, fault if where == "driver" else "")
    policy.reset()
    if where == "policy":
        policy = Mistaken(policy, terms.robot.layout(), fault, (-1) ** scene)
    monitor, states, held, cause, found = Monitor(terms.gate.model), [], None, "", ""
    for tick, (contract, _, step) in enumerate(drive(world, terms, policy, SECONDS)):
        states.append(contract.joints)
        decision = step.decision
        monitor.watch(contract.joints, decision)
        found = monitor.finding.kind if monitor.finding else found
        if held is None and decision.outcome == "hold" and decision.command is not None:
            held, cause = tick, decision.cause.kind
        if held is not None and tick >= held + AFTERMATH:
            break
    return Run(np.array(states), held, cause, found, world.succeeded)


def summary(runs: list[Run], clean: list[Run]) -> dict[str, object]:
    """Degrees are those of the joint that is furthest from where it was in the same scene without the fault."""
    held = [(run, good) for run, good in zip(runs, clean, strict=False) if run.held is not None]
    measures = {
        "ms_to_hold": [(run.held - ONSET) / RATE * 1e3 for run, _ in held],
        "degrees_off_course": [
            np.abs(r.states[r.held] - g.states[min(r.held, len(g.states) - 1)]).max() for r, g in held
        ],
        "degrees_after_hold": [np.abs(run.states[run.held :] - run.states[run.held]).max() for run, _ in held],
    }
    return {
        "held": len(held),
        "of": len(runs),
        "causes": sorted({run.cause for run, _ in held}),
        **{key: [round(float(f(values)), 1) for f in (np.median, max)] for key, values in measures.items() if values},
        "diagnosed": {
            kind: [r.diagnosis for r in runs].count(kind) for kind in sorted({r.diagnosis for r in runs} - {""})
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--runs", type=int, default=10, help="of each fault; those of one joint take the joints in turn"
    )
    parser.add_argument("--clean", type=int, default=50, help="runs without a fault, at least as many")
    arguments = parser.parse_args()
    starter = cached_starter()
    terms = Terms.from_config(load_config(Path(__file__).parents[1] / "config" / "sim.yaml", gate=starter / GATE))
    policy = DemonstrationPolicy(starter / DEMONSTRATIONS)
    scenes = np.random.default_rng(arguments.seed).integers(2**31, size=max(arguments.runs, arguments.clean)).tolist()
    with closing(Miswired()) as world:
        clean = [perform(world, terms, policy, scene) for scene in scenes]
        results = {"clean": summary(clean, clean) | {"succeeded": sum(run.succeeded for run in clean)}}
        print("clean", results["clean"], flush=True)
        for where, name in TRIALS:
            joints = [JOINTS[at % 5] if FAULTS[name].joints == "first" else "" for at in range(arguments.runs)]
            runs = [
                perform(world, terms, policy, s, where, f"{name}:{j}") for s, j in zip(scenes, joints, strict=False)
            ]
            results[f"{where} {name}"] = summary(runs, clean)
            print(where, name, results[f"{where} {name}"], flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
