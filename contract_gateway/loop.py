"""The gateway, the gate and a policy in one process, with the time passed in. Simulations run this."""

from collections.abc import Sequence

from contract_gateway.contract.messages import Contract, Proposal, Step
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.policies.base import Policy
from contract_gateway.policies.consumer import Consumer
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate.events import Notice


class Loop:
    """Feed `gateway.stamper`, then call `step`. A proposal reaches the gate `latency` ticks after its observation."""

    def __init__(self, terms: Terms, policy: Policy, latency: int = 1) -> None:
        self.gateway, self.runner = Gateway(terms), Runner(terms, live=False)
        self._policy, self._latency = policy, latency
        self.connect()

    def connect(self) -> None:
        """Shake hands, as a policy does again after its session has ended."""
        self._session = self.gateway.open(self._policy.declaration)
        self._consumer = Consumer(self._policy, self._session)
        self._pending: Proposal | None = None

    def step(self, now: float, notices: Sequence[Notice] = ()) -> tuple[Contract, list[Proposal], Step]:
        """The three messages that the nodes would publish for this tick."""
        gateway, consumer, declared = self.gateway, self._consumer, self._policy.declaration
        contract = gateway.tick(now)
        arrived = []
        if self._pending and contract.tick >= self._pending.tick + self._latency:
            arrived, self._pending = [self._pending], None
        if self._pending is None and gateway.ready(consumer.after, consumer.until):
            chunk = consumer.respond(gateway.observe(tuple(declared.schema.cameras), declared.history))
            if chunk is not None:
                self._pending = gateway.propose(self._session.id, contract.tick, contract.tick, encode_chunk(chunk))
                consumer.plan(chunk, self._latency)
        step = self.runner.step(now, contract, arrived, notices)
        gateway.decided(step)
        return contract, arrived, step
