"""The gate node: the last hop, and the only publisher of commands."""

import math
import time
from collections import deque
from contextlib import closing
from typing import get_args

from std_srvs.srv import Trigger

from contract_gateway.config import Config
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC, Contract, Proposal
from contract_gateway.latch_file import LatchFile
from contract_gateway.nodes.commands import Commands
from contract_gateway.nodes.diagnostics import Diagnostics
from contract_gateway.nodes.shell import PREFIX, Shell, main
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.diagnosis.monitor import Monitor
from safety_gate.events import Notice, Order, Ordered, Relatched, Rivals, Unheard


class GateNode:
    """Steps on each contract, and on its own clock when they stop."""

    def __init__(self, shell: Shell, config: Config) -> None:
        terms = Terms.from_config(config)
        self._shell, self._period = shell, 1 / config.rate
        self.runner, self._latch = Runner(terms), LatchFile(config.sim is not None)
        self._commands = Commands(shell, config, terms.robot)
        self._diagnostics = Diagnostics(shell, terms.robot.max_age, Monitor(terms.gate.model) if terms.gate else None)
        self._publish = shell.publisher(DECISION_TOPIC)
        self._contract: Contract | None = None
        self._proposals: deque[Proposal] = deque(maxlen=16)
        self._notices: list[Notice] = [Relatched(self._latch.cause)] if self._latch.cause else []
        self._wiring: tuple[Notice, ...] = Rivals(0), Unheard("")
        self._due = time.monotonic() + self.runner.gate.silence
        shell.subscribe(PROPOSAL_TOPIC, Proposal, self._proposals.append, 8)
        shell.subscribe(CONTRACT_TOPIC, Contract, self._on_contract, 1)
        for order in get_args(Order):
            self._offer(order)

    def run(self) -> None:
        for _ in self._shell.running():
            self._shell.spin(self._due - time.monotonic())
            if (now := time.monotonic()) >= self._due:
                self._due = now + self._period
                self._step(now, None)

    def _on_contract(self, contract: Contract) -> None:
        now, silence = time.monotonic(), self.runner.gate.silence
        # Any other is a recording being played, or from a host with another clock.
        if max(now - silence, self._contract.time if self._contract else -math.inf) < contract.time <= now:
            self._contract, self._due = contract, contract.time + silence
            self._step(now, contract)

    def _step(self, now: float, contract: Contract | None) -> Decision:
        before, self._wiring = self._wiring, (Rivals(self._commands.rivals()), Unheard(self._commands.unheard()))
        self._notices += [notice for notice in self._wiring if notice not in before]
        step = self.runner.step(now, contract, self._proposals, self._notices)
        if step.decision.command is not None:
            self._commands.send(step.decision.command)
        self._publish(step)
        self._latch.store(self.runner.gate.latch)
        self._diagnostics.report(step.decision, self._contract)
        self._proposals.clear()
        self._notices.clear()
        return step.decision

    def _offer(self, order: Order) -> None:
        def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            """An order takes a step at once. Awaiting the next would keep rclpy's executor from taking any contract."""
            if order == "reset" and self._latch.cause is None:  # an extra step would run a row early
                response.success, response.message = True, "nothing is latched."
                return response
            self._notices.append(Ordered(order))
            decision = self._step(time.monotonic(), None)
            response.success, response.message = not decision.refusal, decision.refusal or str(decision)
            return response

        self._shell.node.create_service(Trigger, f"{PREFIX}/{order}", serve)


def run(shell: Shell, config: Config) -> None:
    node = GateNode(shell, config)
    with closing(node.runner):
        node.run()


if __name__ == "__main__":
    main("gate", run)
