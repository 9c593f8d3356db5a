"""The gateway and the gate around a LeRobot robot, on one thread. It ticks while LeRobot infers or saves."""

import logging
import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from contract_gateway.config import Link
from contract_gateway.contract.messages import Proposal
from contract_gateway.gateway import Gateway
from contract_gateway.latch_file import LatchFile
from contract_gateway.link.server import LinkServer
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.events import Notice, Order, Ordered, Relatched

log = logging.getLogger(__name__)


class Embedded:
    """Until `close`, nothing else may use the connected `robot`. `cameras` are its camera objects, by feature name."""

    def __init__(self, terms: Terms, link: Link, robot: Any, cameras: dict[str, Any]) -> None:
        self._robot, self._cameras = robot, cameras
        self._schema, self._units = terms.robot.schema, terms.robot.joint_map()
        self._keys = [f"{joint}.pos" for joint in self._schema.joints]
        self._latch = LatchFile(simulated=False)
        self._proposals: list[Proposal] = []
        self._orders: deque[tuple[Order, Future[Decision]]] = deque()
        self._captured: dict[str, float] = {}
        self._lost = False
        self._radians = dict.fromkeys(self._schema.joints, math.nan)
        self.gateway, self._runner = Gateway(terms), Runner(terms)
        self._server = LinkServer(self.gateway, link, self._proposals.append)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gateway", daemon=True)
        self._thread.start()

    def order(self, order: Order) -> Decision:
        """The decision of the step that took the order."""
        self._orders.append((order, decided := Future[Decision]()))
        return decided.result(timeout=10)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        server, period = self._server, 1 / self._schema.rate
        notices: list[Notice] = [Relatched(self._latch.cause)] if self._latch.cause else []
        due = time.monotonic()
        with closing(server), closing(self._runner):
            while not self._stop.is_set():
                if server.socket.poll(math.ceil(max(0.0, due - time.monotonic()) * 1e3)):
                    server.serve()
                if (now := time.monotonic()) >= due:
                    due = max(due + period, now + period / 2)
                    self._step(notices)
                    notices = []

    def _step(self, notices: list[Notice]) -> None:
        self._sense()
        self._server.before_tick()
        orders = [self._orders.popleft() for _ in range(len(self._orders))]
        contract = self.gateway.tick(now := time.monotonic())
        step = self._runner.step(now, contract, self._proposals, [*notices, *(Ordered(order) for order, _ in orders)])
        self._proposals.clear()
        # An arm that could not be read may have fallen without power, and a hold's old command would snap it back.
        self._lost = self._lost and step.decision.outcome == "hold"
        if step.decision.command is not None and not self._lost:
            try:
                self._robot.send_action(dict(zip(self._keys, step.decision.command, strict=True)))
            except Exception as error:  # whatever the robot's driver raises; the servos keep their last goal
                self.gateway.stamper.joints(now, self._radians, problem=f"a command was not sent: {error}")
                log.warning("The robot did not take a command: %s", error)
        self._latch.store(self._runner.gate.latch)
        self._server.decided(step)
        self._server.after_tick()
        for _, decided in orders:
            decided.set_result(step.decision)

    def _sense(self) -> None:
        stamper, began = self.gateway.stamper, time.monotonic()
        # LeRobot's cameras give their last frame again and again, and note its time on `perf_counter`.
        captured = {name: getattr(camera, "latest_timestamp", None) for name, camera in self._cameras.items()}
        try:
            seen = self._robot.get_observation()
            radians = self._units.to_radians([seen[key] for key in self._keys]).tolist()
        except Exception as error:  # left to LeRobot, it would end the run and turn the torque off
            stamper.joints(time.monotonic(), self._radians, problem=f"the robot cannot be read: {error}")
            self._lost = True
            return
        now, self._radians = time.monotonic(), dict(zip(self._schema.joints, radians, strict=True))
        stamper.joints(now, self._radians, now - began)
        for name in self._schema.cameras:
            if (at := captured.get(name)) is None:
                stamper.picture(name, now, seen[name], now - began)
            elif at != self._captured.get(name):
                self._captured[name] = at
                stamper.picture(name, now, seen[name], time.perf_counter() - at)
