"""Guidance in the gateway: it follows each tick, and may blend a policy's proposal before the gate judges it."""

import logging
from collections import deque

import numpy as np
from msgspec.structs import replace

from contract_gateway.contract.messages import Contract, Proposal
from safety_gate.channels import channel_fault
from safety_gate.decision import Decision
from safety_gate.events import JOINTS
from safety_gate.guidance.guide import Guide
from safety_gate.guidance.tracker import Moment
from safety_gate.layout import Floats
from safety_gate.model import GateModel
from safety_gate.schedule import MAX_LATENCY
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.novelty import FIRST_LEAD

log = logging.getLogger(__name__)


class Steering:
    """Whatever fails in it, the proposal goes on as it came."""

    def __init__(self, model: GateModel, guidance: Arrays) -> None:
        self._layout, self._limits = model.layout, model.limits
        self._guide = Guide(model.layout, guidance)
        self._moments: deque[tuple[int, Moment]] = deque(maxlen=model.layout.steps(MAX_LATENCY) + 1)  # with their ticks
        self._run: tuple[str, int] | None = None  # the session and the episode
        self._own: Floats | None = None  # the policy's last chunk that was within the limits
        self._said = ""

    def observe(self, contract: Contract, decision: Decision | None) -> None:
        """Call once a tick, with the gate's latest decision."""
        session = contract.session
        if session is None or session.driver != "policy":
            return
        if self._run != (session.id, contract.episode):
            self._run, self._own = (session.id, contract.episode), None
            self._moments.clear()
        if contract.joints is None or channel_fault(JOINTS, contract.channels[JOINTS], session.max_age[JOINTS]):
            return
        last = self._moments[-1][1] if self._moments else None
        command = np.array(decision.command) if decision and decision.command else None
        try:
            self._moments.append((contract.tick, self._guide.tracker.observe(last, np.array(contract.joints), command)))
        except Exception as error:
            self._failed(error)

    def steer(self, proposal: Proposal) -> Proposal:
        moment = next((moment for tick, moment in reversed(self._moments) if tick == proposal.tick), None)
        if moment is None:
            return proposal
        try:
            return self._blend(moment, proposal)
        except Exception as error:
            self._failed(error)
            return proposal

    def _blend(self, moment: Moment, proposal: Proposal) -> Proposal:
        chunk, degree = proposal.actions, np.array(self._layout.degree)
        pose, command = moment.poses[-1] * degree, moment.commands[-1] * degree
        # A blend would make a faulty chunk look plausible, and hide it from the gate.
        if not (self._within_limits(chunk, pose) and self._follows_on(chunk[0], command)):
            return proposal
        self._own = chunk
        steered = self._guide.steer(moment, chunk)
        figures = {"progress": steered.progress, "weight": 0.0}
        if not (steered.weight and self._within_limits(steered.chunk, pose)):
            return replace(proposal, figures=figures)
        data = steered.chunk.astype("<f8").tobytes()
        return replace(proposal, data=data, original=proposal.data, figures=figures | {"weight": steered.weight})

    def _within_limits(self, rows: Floats, pose: Floats) -> bool:
        limits, joints = self._limits, self._layout.joints
        if not np.isfinite(rows).all():
            return False
        return not (limits.position_fault(joints, rows, pose) or limits.jump_fault(joints, rows, None))

    def _follows_on(self, row: Floats, command: Floats) -> bool:
        """Whether a chunk starts near the last command, or near the policy's own last plan, which guidance has left."""
        if self._own is None:
            return bool((np.abs(row - command) <= FIRST_LEAD * np.array(self._layout.degree)).all())
        return bool((np.abs(np.vstack([command, self._own]) - row) <= self._limits.jump).all(axis=1).any())

    def _failed(self, error: Exception) -> None:
        if repr(error) != self._said:
            self._said = repr(error)
            log.warning("guidance failed (%s); the policy's chunks go on unchanged", self._said)
