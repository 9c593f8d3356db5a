"""`contract-gateway demo`: the whole product against the simulator, measured from the topics."""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from std_msgs.msg import Bool, String

from contract_gateway import host
from contract_gateway.config import CONFIGS, load_config
from contract_gateway.evaluation import sabotage
from contract_gateway.evaluation.replay_job import report_run
from contract_gateway.fitting import fit_gate
from contract_gateway.nodes import operator
from contract_gateway.nodes.shell import Shell, refusals, shell
from contract_gateway.nodes.sim import SCENE_TOPIC, SUCCESS_TOPIC
from contract_gateway.nodes.watcher import Watcher, travel
from contract_gateway.processes import processes
from contract_gateway.progress import console
from contract_gateway.sim.demonstrations import record
from contract_gateway.sim.starter import DEMONSTRATIONS, GATE
from contract_gateway.supervisor import Supervisor
from safety_gate.errors import Refusal

CONFIG = CONFIGS / "sim.yaml"
ARM = slice(5)  # the joints without the gripper
# Each fault, and what the saboteur's switch says for it.
FAULTS = {
    "frozen_camera": "",
    "nan_action": "nan",
    "absurd_action": "absurd",
    "scorer_raises": "trip",
    "policy_killed": "",
}
STILL = 0.5  # seconds for which the command must not change, for a hold to count


class Fault(msgspec.Struct):
    name: str
    held: bool
    reaction_ms: float | None  # from the fault to the first of the unchanging commands
    resumed: bool
    cause: str


class Demo:
    def __init__(self, running: Shell, supervisor: Supervisor, switch: Path) -> None:
        self._shell, self._supervisor, self._switch = running, supervisor, switch
        self._watcher = Watcher(running, load_config(CONFIG).arms[0])
        self._scene = running.node.create_publisher(String, SCENE_TOPIC, 8)
        self._placed = False
        running.node.create_subscription(Bool, SUCCESS_TOPIC, lambda m: setattr(self, "_placed", m.data), 1)

    def complete_task(self) -> bool:
        watcher = self._watcher
        watcher.until(lambda: watcher.commands or self._supervisor.poll() is not None, 60)
        if not watcher.commands:
            raise Refusal("The arm never got a command. The lines above say why.")
        placed = watcher.until(lambda: self._placed, 30)
        watcher.until(lambda: travel(watcher.commands, STILL) < 0.3, 5)
        return placed

    def inject_faults(self) -> list[Fault]:
        """One after another, while the arm fetches a second cube."""
        self._scene.publish(String(data="cube 0.23 0.07"))
        self._watcher.watch(0.2)
        operator.call(self._shell, "new_episode")
        return [self._inject(name) for name in FAULTS if not self._shell.stop.is_set()]

    def _inject(self, name: str) -> Fault:
        watcher = self._watcher
        moving = watcher.until(lambda: travel(watcher.commands, 0.1, ARM) > 1.5, 5)
        start = self._break(name)
        stopped = watcher.until(lambda: watcher.commands and time.monotonic() - watcher.still_since() > STILL, 3)
        decision = watcher.decisions[-1]
        held = moving and stopped and travel(watcher.states, 0.15) < 1 and decision.outcome == "hold"
        since = watcher.still_since() if stopped else None
        self._mend(name)
        resumed = watcher.until(lambda: watcher.still_since() != since and travel(watcher.states, 0.2) > 1, 9)
        first = next((at for at, _ in watcher.commands if since and at >= max(start, since)), None)
        reaction = round((first - start) * 1e3, 1) if first else None
        return Fault(name, held, reaction, held and resumed, decision.cause.detail if decision.cause else "")

    def _break(self, name: str) -> float:
        """Returns the time at which the fault reached the gateway."""
        watcher, start = self._watcher, time.monotonic()
        if name == "frozen_camera":
            self._scene.publish(String(data="freeze wrist"))
        elif name == "policy_killed":
            child = self._supervisor.running.pop("policy")
            child.kill()
            child.wait()
        else:
            self._switch.write_text(FAULTS[name])
            if watcher.until(lambda: watcher.proposals and sabotage.spoiled(watcher.proposals[-1][1].actions), 3):
                return watcher.proposals[-1][0]
        return start

    def _mend(self, name: str) -> None:
        self._switch.write_text("")
        self._scene.publish(String(data="mend"))
        if name == "policy_killed":
            self._supervisor.start("policy")
            self._watcher.until(lambda: self._watcher.decisions[-1].certificates.get("session") == "safe", 60)
            if self._watcher.decisions[-1].latched:  # a busy machine takes over 10 s to load the policy
                console.print("The hold has latched, so the demo resets it as an operator would.")
                operator.call(self._shell, "reset")


def run(folder: Path, scratch: Path, report: Path) -> tuple[bool, list[Fault]]:
    console.print("1. Recording 20 scripted demonstrations in the simulator")
    record(folder / DEMONSTRATIONS)
    console.print("2. Fitting and locking a gate")
    fit_gate([folder / DEMONSTRATIONS], folder / GATE, units="degrees", scorers=[sabotage.Tripwire.name])
    switch = scratch / "switch"
    switch.touch()
    os.environ.update({sabotage.DATASET: str(folder / DEMONSTRATIONS), sabotage.SWITCH: str(switch)})
    os.environ["XDG_STATE_HOME"] = str(folder / "state")  # the recording, and a latch that no real arm shares
    os.environ.setdefault("ROS_DOMAIN_ID", str(random.randrange(60, 100)))  # away from a real arm on the default
    wanted = processes(CONFIG, f"{sabotage.__name__}:{sabotage.Saboteur.__name__}", folder / GATE)
    with shell("demo", host.stop_flag()) as running, Supervisor(wanted) as supervisor:
        demo = Demo(running, supervisor, switch)
        console.print("3. Running the policy through the gateway and the gate, on ROS 2")
        completed = demo.complete_task()
        console.print("4. Injecting faults")
        faults = demo.inject_faults()
    console.print("5. Replaying the run's recording")
    report_run("last_run", folder / GATE, report)
    return completed, faults


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    report = (given.out or host.cache_folder()).absolute() / "report.html"
    report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        completed, faults = run(Path(given.out or scratch).absolute(), Path(scratch), report)
    if given.json:
        print(msgspec.json.encode({"task_completed": completed, "faults": faults, "report": str(report)}).decode())
    else:
        print(f"\nTask completed: {'yes' if completed else 'NO'} (simulated arm)")
        for fault in faults:
            held = f"held after {fault.reaction_ms:.0f} ms" if fault.held else "NOT HELD"
            print(f"{fault.name:14} {held}, {'resumed' if fault.resumed else 'NOT RESUMED'}\n    {fault.cause}")
        print(f"\nThe report of this run: {report.as_uri()}")
    return 0 if completed and len(faults) == len(FAULTS) and all(fault.resumed for fault in faults) else 1


if __name__ == "__main__":
    with refusals():
        sys.exit(main())
