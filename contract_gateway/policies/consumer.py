"""Runs a policy against a gateway: when to ask it, what to show it, and what to do when the link drops."""

import logging
import threading
import time
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from contract_gateway.config import Link
from contract_gateway.contract.handshake import Busy
from contract_gateway.contract.messages import Tick
from contract_gateway.link import protocol
from contract_gateway.link.client import LinkClient, LinkDown
from contract_gateway.policies.base import Observation, Policy, PolicyUnavailable
from safety_gate.channels import channel_fault
from safety_gate.events import Session
from safety_gate.schedule import MAX_LATENCY

# Long enough for the gateway to notice that our own earlier connection is gone.
BUSY_PATIENCE = 2 * protocol.PING_TIMEOUT / 1e3

log = logging.getLogger(__name__)


class Consumer:
    """One session of one policy, with no I/O: ticks in, a chunk out."""

    def __init__(self, policy: Policy, session: Session) -> None:
        self.after = self.until = -1  # what to ask for next: see `protocol.Observe`
        self._policy, self._session = policy, session
        self._episode: int | None = None

    def respond(self, ticks: list[Tick]) -> ArrayLike | None:
        """The policy's chunk for the last of these ticks, or None when there is nothing that it may be shown."""
        contract = ticks[-1].contract
        self.after = self.until = contract.tick
        if contract.session != self._session:
            return None
        if contract.episode != self._episode:
            self._episode = contract.episode
            self._policy.reset()
        seen = [observation for tick in ticks if (observation := self._observation(tick))]
        if len(seen) < self._policy.declaration.history:
            return None
        return self._policy.act(replace(seen[-1], earlier=tuple(seen[:-1])))

    def plan(self, chunk: ArrayLike, late: float) -> None:
        """Ask again halfway through the chunk, or sooner if the answer would otherwise come after its end.

        `late` is how many ticks the last answer took.
        """
        rows = len(chunk) if isinstance(chunk, list | tuple) else next(iter(np.shape(chunk)), 0)
        self.until = self.after + int(min(rows / 2, rows - 2 * late - 2))

    def _observation(self, tick: Tick) -> Observation | None:
        contract, session = tick.contract, self._session
        out = {n for n, age in session.max_age.items() if channel_fault(n, contract.channels.get(n), age)}
        if contract.joints is None or not out.issubset(session.optional):
            return None
        frames = {name: frame for name, frame in tick.frames.items() if name not in out}
        estimates = {n: each for n, each in contract.estimates.items() if n in session.max_age and n not in out}
        return Observation(np.array(contract.joints), frames, contract, (), estimates)


def consume(policy: Policy, link: Link, stop: threading.Event, jpeg: int | None = None) -> None:
    """Drive the robot until `stop` is set. A lost link means a new handshake; a refusal is raised."""
    busy_since, said = None, ""
    while not stop.is_set():
        try:
            with LinkClient(link, jpeg) as client:
                session = client.hello(policy.declaration)
                busy_since, said = None, ""
                drops = f", and drops {', '.join(client.drops)}" if client.drops else ""
                log.info("%s holds control%s", policy.declaration.name, drops)
                _run_session(policy, client, session, stop)
        except Busy:
            busy_since = busy_since or time.monotonic()
            if time.monotonic() - busy_since > BUSY_PATIENCE:
                raise
            stop.wait(0.25)
        except LinkDown as error:
            if str(error) != said:
                log.warning("%s; trying again", said := str(error))
            stop.wait(0.1)


def _run_session(policy: Policy, client: LinkClient, session: Session, stop: threading.Event) -> None:
    consumer, declared = Consumer(policy, session), policy.declaration
    cameras, joined, said = tuple(declared.schema.cameras), False, ""
    while not stop.is_set():
        # At most a quarter of a second at a time, so that a stop is not kept waiting by a long chunk.
        soon = consumer.after + max(1, int(client.rate / 4))
        if soon < consumer.until:
            consumer.after = client.observe(after=consumer.after, until=soon)[-1].contract.tick
            if client.decision and client.decision.outcome != "hold":
                continue
        ticks = client.observe(cameras, declared.history, consumer.after, consumer.until)
        contract, start = ticks[-1].contract, time.monotonic()
        # The first answer may be a tick from just before the handshake.
        if contract.session != session and joined:
            raise LinkDown("the gateway ended the session")
        joined = True
        try:
            chunk, said = consumer.respond(ticks), ""
        except PolicyUnavailable as error:  # the session stays, since a new one would restart the time to the latch
            if str(error) != said:
                log.warning("%s; trying again", said := str(error))
            stop.wait(0.1)
            continue
        if chunk is not None:
            client.propose(contract.tick, chunk)
            took = time.monotonic() - start + client.round_trip
            consumer.plan(chunk, took * client.rate)
            if took > MAX_LATENCY:
                log.warning("a chunk took %.1f s (limit %g s) and is dropped. Use a faster device.", took, MAX_LATENCY)
