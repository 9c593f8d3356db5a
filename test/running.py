"""A robot of unmodified nodes on the emulated bus, shared by the tests of one module, and judged from the bus."""

import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from emulated import emulated, filming
from live import own_domain, ros_node
from msgspec.structs import replace

from contract_gateway.config import Link, load_config
from contract_gateway.hardware.calibration import RADIANS_PER_TICK
from contract_gateway.nodes.operator import call
from contract_gateway.nodes.watcher import Watcher
from contract_gateway.policies.base import Policy
from contract_gateway.policies.consumer import consume
from contract_gateway.processes import processes
from contract_gateway.recordings.gate_file import read_gate, write_gate
from contract_gateway.sim.world import CAMERAS, JOINTS
from contract_gateway.supervisor import Supervisor

PATIENCE = 30.0  # seconds


class Scripted(Policy):
    def __init__(self, declaration, act, reset=lambda: None):
        self.declaration, self._act, self.reset = declaration, act, reset

    def act(self, observation):
        return self._act(observation)


class Running:
    def __init__(self, bench, shell, nodes, wiring):
        self.bench, self.bus, self.shell, self.nodes, self.wiring = bench, bench.bus, shell, nodes, wiring
        self.watcher = Watcher(shell, load_config(bench.config).arms[0])
        self.attended = True  # someone resets the latch that a busy machine's repeated short holds would set

    @property
    def decision(self):
        return self.watcher.decisions[-1] if self.watcher.decisions else None

    def until(self, condition, seconds=PATIENCE):
        def met():
            if self.attended and self.decision and self.decision.latched and self.decision.cause.kind == "flapping":
                call(self.shell, "reset")
            return condition()

        assert self.watcher.until(met, seconds), f"gave up at: {self.decision}"

    def decides(self, condition):
        """Waits for a decision from now on that meets the condition, and returns it."""
        since, seen = time.monotonic(), len(self.watcher.decisions)

        def first():
            return next((d for d in self.watcher.decisions[seen:] if d.time > since and condition(d)), None)

        self.until(first)
        return first()

    def holds(self, *kinds):
        return self.decides(lambda d: d.outcome == "hold" and d.cause.kind in kinds)

    def order(self, service):
        """Gives an order until it is accepted."""
        self.until(lambda: call(self.shell, service)[0])

    def errand(self, service, ending):
        """Has the gate move the arm. Any hold ends an errand, so on a busy machine it may take several."""

        def arrived():
            self.order(service)
            return self.decides(lambda d: d.outcome == "hold").cause.kind == ending

        self.until(arrived)

    def moves(self, degrees=4):
        start = self.bus.positions
        self.until(lambda: np.degrees(abs(self.bus.positions - start))[:5].max() > degrees)

    def settles(self, seconds=0.25):
        """Waits until no joint has moved by half a degree for this long, and returns the pose."""
        pose, since = self.bus.positions, time.monotonic()

        def still():
            nonlocal pose, since
            if np.degrees(abs(self.bus.positions - pose)).max() > 0.5:
                pose, since = self.bus.positions, time.monotonic()
            return time.monotonic() - since > seconds

        self.until(still)
        return pose

    def stays(self, seconds=0.4):
        """The arm comes to rest, then keeps its pose and its goals with the torque on."""
        pose, goals = self.settles(), self.bus.goals
        self.watcher.watch(seconds)
        assert np.degrees(abs(self.bus.positions - pose)).max() < 1
        assert np.degrees(abs(self.bus.goals - goals)).max() < 0.5
        assert all(self.bus.torque)
        return pose

    def goals(self, joint, since=0.0):
        """Degrees from the middle of the range, of each goal that a servo got."""
        ticks = [e.value for e in list(self.bus.log) if e.kind == "goal" and e.joint == joint and e.time >= since]
        return np.degrees((np.array(ticks, float) - 2048) * RADIANS_PER_TICK)

    def largest_step(self, since=0.0):
        """Degrees between two goals of one arm joint."""
        return max(np.abs(np.diff(self.goals(joint, since))).max(initial=0) for joint in JOINTS[:5])

    def torque_changes(self, since=0.0):
        return [event for event in list(self.bus.log) if event.kind == "torque" and event.time >= since]

    @contextmanager
    def driven_by(self, policy):
        stop = threading.Event()
        thread = threading.Thread(target=consume, args=(policy, Link(), stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@contextmanager
def running(folder, prepare=lambda bench: None, gate=None, **options):
    """With a `gate` file of the simulator's, the world's cameras are published and the arm's calibration is bound."""
    with ExitStack() as stack:
        stack.enter_context(own_domain(stack.enter_context(pytest.MonkeyPatch.context()), folder))
        bench = stack.enter_context(emulated(folder, filmed=tuple(CAMERAS) if gate else (), **options))
        if gate:
            fitted = read_gate(gate)
            schema = replace(fitted.provenance.schema, calibration=bench.bus.calibration)
            bound = write_gate(folder / "bound.gate", fitted.model, replace(fitted.provenance, schema=schema))
            bench.configure(gate=str(bound.path))
        prepare(bench)
        nodes = stack.enter_context(Supervisor(processes(bench.config, teleoperation=not gate)))
        shell = stack.enter_context(ros_node())
        robot = Running(bench, shell, nodes, stack.enter_context(filming(shell, bench.bus)) if gate else None)
        robot.holds("no_session")
        yield robot
