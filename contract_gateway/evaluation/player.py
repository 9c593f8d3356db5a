"""Takes a gate through a recording's steps: exactly as it ran, or open loop if it is not the gate that ran."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from msgspec import structs

from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.recordings.moment import Moment
from contract_gateway.robot import Robot
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.events import Event, Followed, Relatched, Sensed
from safety_gate.gate import Gate
from safety_gate.judge import ScorerFailure, ask_directly
from safety_gate.layout import Floats
from safety_gate.scorers.base import Scorer
from safety_gate.steps import Steps


class Player:
    """`exact` says that this gate made the recorded decisions. Any other sees the arm follow the recorded commands.

    Where messages are missing the gate's state is unknown. The recorded decisions then stand, counted in `unreplayed`,
    until a new gate has caught up with the run.
    """

    def __init__(
        self, new_gate: Callable[[], Gate], exact: bool = False, adapt: Callable[[Sensed], None] | None = None
    ) -> None:
        self.exact = exact
        self.steps = self.identical = self.unreplayed = 0
        self._new_gate, self._adapt = new_gate, adapt
        self._gate: Gate | None = None
        self._episode = 0
        self._behind = self._resumed = self._astray = False

    def step(self, moment: Moment) -> Decision:
        recorded = moment.recorded
        self.steps += 1
        # Another gate has another start pose, so it cannot follow an errand.
        if recorded and (moment.incomplete or (recorded.errand and (self._astray or not self.exact))):
            self._gate = None
            self.unreplayed += 1
            return recorded
        events: list[Event] = [*moment.proposals, *moment.notices]
        if self._gate is None or self._starts_over(self._gate, moment):
            self._gate, self._astray = self._new_gate(), False
            self._behind = self._resumed = recorded is not None and not moment.restart
            if self._behind and recorded and recorded.latched and recorded.cause:
                events.append(Relatched(recorded.cause))
        self._episode = moment.episode
        if moment.contract:
            events.insert(0, sensed := moment.contract.as_event())
            if self._adapt:
                self._adapt(sensed)
        if moment.followed is not None and (self._behind or self._astray or not self.exact):
            events.append(Followed(moment.followed))
        ask = partial(_ask, moment.failures) if moment.failures and (self.exact or not recorded) else ask_directly
        decision = self._gate.step(moment.now, events, ask)
        return decision if recorded is None else self._beside(recorded, decision)

    def _starts_over(self, gate: Gate, moment: Moment) -> bool:
        if moment.restart or moment.after_gap:
            return True
        if moment.episode == self._episode or self.exact:
            return False
        # Nobody was there to reset a latch that the recorded gate did not have.
        return moment.recorded is None or (gate.latch is not None and not moment.recorded.latched)

    def _beside(self, recorded: Decision, decision: Decision) -> Decision:
        # Another release can decide otherwise behind the same gate file, and the recorded arm did not follow that.
        self._astray = decision.command != recorded.command
        if self._resumed:
            decision = structs.replace(decision, dropped=recorded.dropped)  # a count since the gate's start
        if self._behind:
            no_chunk = decision.cause is not None and decision.cause.kind in ("waiting", "gateway_silent")
            self._behind = not _alike(decision, recorded) if self.exact else no_chunk
        if self._behind:
            self.unreplayed += 1
            return recorded
        self.identical += decision == recorded
        return decision


def for_robot(
    robot: Robot, gate: GateFile | None, left_out: Collection[str], exact: bool = False, agreed: str = ""
) -> Player:
    """The gate as this robot would run it, without the cameras `left_out`. Replay needs no units or calibration.

    `agreed` is the agreement that the recording's sessions have if their handshake was good.
    """
    was = robot.mode
    if gate and not exact:
        schema, offered = gate.provenance.schema, robot.schema
        schema = structs.replace(
            schema,
            units=schema.units or offered.units,
            calibration=schema.calibration if schema.calibration and offered.calibration else offered.calibration,
            cameras={name: size for name, size in schema.cameras.items() if name not in left_out},
        )
        gate = replace(gate, provenance=structs.replace(gate.provenance, schema=schema))
        robot = structs.replace(robot, mode="policy")
    terms = Terms(robot, gate)
    return Player(terms.new_gate, exact, partial(_adapt, {agreed: terms.agreement}, was != robot.mode, tuple(left_out)))


def for_model(gate: GateFile, left_out: Collection[str] = ()) -> Player:
    """The gate file alone, for data that says nothing of the robot."""
    return Player(lambda: Gate(gate.model), adapt=partial(_adapt, {}, False, tuple(left_out)) if left_out else None)


def _adapt(agreements: Mapping[str, str], promote: bool, left_out: tuple[str, ...], sensed: Sensed) -> None:
    """As if the consumer had shaken hands with this gate. With `promote`, a teleoperator is judged as a policy."""
    if left_out:
        sensed.views = {name: view for name, view in sensed.views.items() if name not in left_out}
    if session := sensed.session:
        agreement = agreements.get(session.agreement, session.agreement)
        driver = "policy" if promote else session.driver
        sensed.session = structs.replace(
            session, agreement=agreement, driver=driver, optional=session.optional + left_out
        )


def _ask(failures: Mapping[str, str], scorer: Scorer, steps: Steps) -> Floats:
    if scorer.name in failures:
        raise ScorerFailure(failures[scorer.name])
    return scorer.score(steps)


def _alike(one: Decision, other: Decision) -> bool:
    """Equal but for the last digits of a score, which differ from one processor to another."""
    facts = [
        (d.outcome, d.command, d.proposed, d.latched, d.cause and d.cause.kind, len(d.scores)) for d in (one, other)
    ]
    pairs = zip(one.scores, other.scores, strict=False)
    return facts[0] == facts[1] and all(math.isclose(a.value, b.value, rel_tol=1e-4) for a, b in pairs)
