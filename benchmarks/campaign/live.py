"""Random faults against the unmodified processes, which drive the simulator through the emulated servo bus."""

import random
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np
from sensor_msgs.msg import Image

from campaign import circle
from campaign.oracle import Fault, Trace, violations
from contract_gateway.hardware.calibration import RADIANS_PER_TICK
from contract_gateway.nodes.operator import call
from contract_gateway.nodes.shell import Shell, image_message
from contract_gateway.sim.servo_bus import ServoBus
from contract_gateway.supervisor import Supervisor

CAMERA = "/top/image_raw"
# Seconds from each fault to its hold. They leave room for the CPU load that may come with it.
REACTIONS = {
    **{f"{verb} {name}": 0.4 for verb in ("kill", "pause") for name in ("gateway", "gate", "arm_0")},
    "kill policy": 0.4,
    "pause policy": 1.1,  # its last chunk runs out
    **dict.fromkeys(("bus silent", "camera stops"), 0.5),
    **dict.fromkeys(("kill recorder", "pause recorder", "disk full", "cpu load", "clock steps"), None),
}


class Bench:
    def __init__(self, shell: Shell, nodes: Supervisor, bus: ServoBus) -> None:
        self._shell, self._nodes, self._bus = shell, nodes, bus
        self._camera = shell.node.create_publisher(Image, CAMERA, 1)
        self._active, self._trace, self._frames = set[str](), Trace(), 0

    def run(self, seed: int) -> Iterator[str]:
        choose = random.Random(seed)
        names = choose.sample(sorted(REACTIONS), choose.randint(1, 2))
        names = list({name.split()[-1]: name for name in names}.values())  # one fault a process
        self._trace, started = Trace(), []
        with self._bus.lock:
            self._bus.log.clear()
        with ExitStack() as mend:
            for name in names:
                self.wait(choose.uniform(0, 0.2))
                self._break(name, mend)
                started.append(time.monotonic())
            self.wait(choose.uniform(0.1, 1.4))
            end = time.monotonic()
        recovered = self.recovers()
        with self._bus.lock:
            log = list(self._bus.log)
        self._trace.torque_drops = sum(event.kind == "torque" and not event.value for event in log)
        goals: dict[str, float] = {}
        for event in log:
            if event.kind == "goal":
                goals[event.joint] = np.degrees(event.value * RADIANS_PER_TICK)
                if len(goals) == 6 and event.joint in ("wrist_roll", "gripper"):
                    self._trace.goals.append((event.time, np.array([goals[joint] for joint in sorted(goals)])))
        faults = [Fault(name, start, end, REACTIONS[name]) for name, start in zip(names, started, strict=True)]
        return (f"{found} ({', '.join(names)})" for found in violations(self._trace, faults, recovered))

    def recovers(self) -> bool:
        """Whether the arm moves again, with an operator who resets it every three seconds."""
        for _ in range(10):
            since = time.monotonic() + 0.3
            if self.wait(3, lambda since=since: self._trace.moving(max(since, time.monotonic() - 0.3))):
                return True
            call(self._shell, "reset")
        return False

    def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Plays the camera and watches the arm meanwhile."""
        give_up = time.monotonic() + seconds
        while time.monotonic() < give_up and not until():
            self._frames += 1
            if "camera stops" not in self._active:
                stamp = self._shell.stamp(3600 * ("clock steps" in self._active))
                self._camera.publish(image_message(circle.picture(self._frames), stamp))
            self._trace.poses.append((time.monotonic(), np.degrees(self._bus.positions)))
            time.sleep(1 / 30)
        return until()

    def _break(self, name: str, mend: ExitStack) -> None:
        verb, target = name.split()
        self._active.add(name)
        mend.callback(self._active.discard, name)
        if verb == "kill":
            self._nodes.running[target].kill()
            self._nodes.running[target].wait()
            mend.callback(self._nodes.start, target)
        elif verb == "pause":
            self._nodes.running[target].send_signal(signal.SIGSTOP)
            mend.callback(self._nodes.running[target].send_signal, signal.SIGCONT)
        elif name == "bus silent":
            self._bus.silent = True
            mend.callback(setattr, self._bus, "silent", False)
        elif name == "cpu load":
            for _ in range(4):
                mend.callback(mend.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"])).kill)
        elif name == "disk full" and (recorder := self._nodes.running["recorder"]).poll() is None:
            usual = resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
            mend.callback(
                lambda: recorder.poll() is None and resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, usual)
            )
