"""The gateway node: sensor topics in, one contract a tick out, and the link in between."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial

import zmq
from rclpy.clock import Clock, ClockType
from std_srvs.srv import Trigger

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC, Step
from contract_gateway.gateway import Gateway
from contract_gateway.link.server import LinkServer
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import PREFIX, Shell, main
from contract_gateway.terms import Terms

MATCH_EVERY = 0.25  # seconds between looks at what the sensors' publishers offer


class GatewayNode:
    """One thread receives from ROS and leaves calls in the inbox. The other owns the gateway and the link."""

    def __init__(self, shell: Shell, config: Config) -> None:
        self._shell, self._period = shell, 1 / config.rate
        self._gateway = Gateway(Terms.from_config(config))
        self._inbox: deque[Callable[[], None]] = deque()
        self._bell = os.eventfd(0)
        self.link = LinkServer(self._gateway, config.link, shell.publisher(PROPOSAL_TOPIC))
        self._publish = shell.publisher(CONTRACT_TOPIC)
        self._sensors = Sensors(shell.node, config, Intake(config, self._gateway.stamper), self._inbox.append)
        shell.subscribe(DECISION_TOPIC, Step, self._on_decision, 8)
        shell.node.create_service(Trigger, f"{PREFIX}/new_episode", self._on_new_episode)

    def run(self) -> None:
        receiver = threading.Thread(target=self._receive)
        receiver.start()
        try:
            self._serve(receiver)
        finally:
            self._shell.stop.set()
            receiver.join()

    def _receive(self) -> None:
        self._shell.node.create_timer(MATCH_EVERY, self._sensors.match, clock=Clock(clock_type=ClockType.STEADY_TIME))
        while not self._shell.stop.is_set():
            self._shell.executor.spin_once()  # with a timeout, rclpy would build a timer for each message

    def _serve(self, receiver: threading.Thread) -> None:
        poller = zmq.Poller()
        poller.register(self.link.socket, zmq.POLLIN)
        poller.register(self._bell, zmq.POLLIN)
        due = time.monotonic()
        for _ in self._shell.running():
            ready = dict(poller.poll(math.ceil(max(0.0, due - time.monotonic()) * 1e3)))
            if self._bell in ready:
                os.eventfd_read(self._bell)
            if self.link.socket in ready:
                self.link.serve()
            for _ in range(len(self._inbox)):
                self._inbox.popleft()()
            if time.monotonic() >= due:
                if not receiver.is_alive() and not self._shell.stop.is_set():
                    raise RuntimeError("the thread that receives from ROS has died")
                self.link.before_tick()
                now = time.monotonic()
                self._publish(self._gateway.tick(now))
                self.link.after_tick()
                # Missed ticks are skipped: making them up would run a chunk's rows in a burst.
                due = max(due + self._period, now + self._period / 2)

    def _on_decision(self, step: Step) -> None:
        self._inbox.append(partial(self.link.decided, step))
        if self.link.awaits_decision:
            os.eventfd_write(self._bell, 1)

    def _on_new_episode(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._inbox.append(self._gateway.new_episode)
        response.success, response.message = True, "a new episode starts at the next tick."
        return response


def run(shell: Shell, config: Config) -> None:
    node = GatewayNode(shell, config)
    with closing(node.link):
        node.run()


if __name__ == "__main__":
    main("gateway", run)
