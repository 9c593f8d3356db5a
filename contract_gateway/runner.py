"""Drives a gate from messages, and owns what the gate cannot: deadlines, and scorers that could hang."""

import time
from collections.abc import Sequence

from contract_gateway.contract.messages import Contract, Proposal, Step
from contract_gateway.scorer_process import ScorerProcess
from contract_gateway.terms import Terms
from safety_gate.events import Event, Notice
from safety_gate.judge import ScorerFailure
from safety_gate.layout import Floats
from safety_gate.scorers import BUILT_IN
from safety_gate.scorers.base import Scorer
from safety_gate.steps import Steps

DEADLINE = 0.05  # seconds for all of a step's scorers together: half of the time in which silence is a hold


def events(contract: Contract | None, proposals: Sequence[Proposal], notices: Sequence[Notice]) -> list[Event]:
    return [*([contract.as_event()] if contract else []), *(proposal.as_event() for proposal in proposals), *notices]


class Runner:
    """With `live` off, as in a simulation that outruns the clock, every scorer runs in place with no deadline."""

    def __init__(self, terms: Terms, live: bool = True) -> None:
        self.gate = terms.new_gate()
        self._live = live
        self._steps = 0
        self._started = 0.0
        self._seconds: dict[str, float] = {}
        file = terms.gate
        foreign = [scorer for scorer in file.model.scorers if type(scorer) not in BUILT_IN] if file and live else []
        self._processes = {scorer.name: ScorerProcess(file, scorer.name) for scorer in foreign if file}

    def step(
        self, now: float, contract: Contract | None, proposals: Sequence[Proposal] = (), notices: Sequence[Notice] = ()
    ) -> Step:
        self._seconds, self._started = {}, time.monotonic()
        decision = self.gate.step(now, events(contract, proposals, notices), self._ask)
        consumed = tuple((proposal.session, proposal.number) for proposal in proposals)
        self._steps += 1
        return Step(
            self._steps - 1, decision, contract.time if contract else None, consumed, (*notices,), self._seconds
        )

    def close(self) -> None:
        for process in self._processes.values():
            process.close()

    def _ask(self, scorer: Scorer, steps: Steps) -> Floats:
        start, deadline = time.monotonic(), self._started + DEADLINE
        process = self._processes.get(scorer.name)
        answer = process.score(steps, deadline - start) if process else scorer.score(steps)
        end = time.monotonic()
        self._seconds[scorer.name] = end - start
        if answer is None or (self._live and end > deadline):
            raise ScorerFailure(f"missed its deadline of {DEADLINE * 1e3:.0f} ms")
        return answer
