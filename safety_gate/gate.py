"""The gate: the time and the new events in, a decision out. It reads no clock and does no I/O."""

from collections.abc import Iterable, Mapping

import numpy as np

from safety_gate import causes
from safety_gate.decision import Cause, Decision, Outcome
from safety_gate.errand import Errand
from safety_gate.events import Driver, Event, Followed, Order, Ordered, Proposed, Rivals, Sensed, Unheard
from safety_gate.findings import Findings
from safety_gate.judge import Ask, Judge, ask_directly
from safety_gate.latch import Latch
from safety_gate.layout import Floats
from safety_gate.model import GateModel
from safety_gate.motion import Motion
from safety_gate.schedule import Schedule
from safety_gate.senses import Senses
from safety_gate.stall import Stall


class Gate:
    """`driver` is who may drive; a policy needs a locked model. `agreement` is what its handshake must have checked.

    `max_age` gives the robot's age limits, which apply until a session brings its own. `rest` is where `park` goes.
    """

    def __init__(
        self,
        model: GateModel,
        driver: Driver = "policy",
        agreement: str = "",
        max_age: Mapping[str, float] | None = None,
        rest: Floats | None = None,
    ) -> None:
        layout = model.layout
        self._model, self._driver, self._agreement, self._rest = model, driver, agreement, rest
        self._judge = Judge(model) if driver == "policy" else None
        self._senses, self._stall = Senses(layout, max_age or {}), Stall(layout, model.limits.stall)
        self._schedule, self._motion, self._latch = Schedule(layout), Motion(layout), Latch()
        self._learned = [f"scorer:{scorer.name}" for scorer in model.scorers]
        self._learned += [f"certifier:{certifier.name}" for certifier in model.certifiers]
        self._stepped: float | None = None
        self._rivals, self._unheard = 0, ""
        self._errand: Errand | None = None
        self._rescuer = ""  # the teleoperation session that `recover` let drive a policy's gate
        self._last: Floats | None = None  # the row that ran in the step before
        self._held_for: Cause | None = None
        self._strained: Cause | None = None

    @property
    def silence(self) -> float:
        """Seconds without a tick after which the caller must step anyway, to get the hold."""
        return self._senses.silence

    @property
    def latch(self) -> Cause | None:
        """Why the gate is latched. Store it, and pass it back in `Relatched` after a restart."""
        parking = self._errand is not None and self._errand.order == "park"
        return self._latch.cause or (causes.STOPPED if parking else None)

    def step(self, now: float, events: Iterable[Event] = (), ask: Ask = ask_directly) -> Decision:
        """Call once a tick, and at the same rate when the ticks stop. `ask` runs one scorer."""
        self._catch_up(now)
        proposals, orders, followed = self._take(now, events)
        measured, sensors = self._senses.read(now)
        rivals, arm = causes.rivals(self._rivals), self._arm_fault(measured) or causes.unheard(self._unheard)
        # Parking is blind, so that torque can be released with a camera out.
        blind = sensors if measured is None else None
        refusals = [self._obey(now, o, rivals or arm or (blind if o == "park" else sensors)) for o in orders]
        errand = self._errand

        found = Findings(self._constraints())
        found.certify("latch", None if errand else self._latch.cause)
        found.certify("exclusive", rivals)
        found.certify("arm", arm)
        found.certify("sensors", blind if errand and errand.order == "park" else sensors)
        if errand is None:
            found.certify("session", self._session_fault())
        if found.cause or measured is None:
            self._schedule.dropped += len(proposals)
        elif errand:
            closed = np.minimum(self._model.limits.low, measured)  # at a restart the gripper may hold something
            found.target, fault = errand.next(self._motion.origin(closed, measured))
            found.certify("limits", fault)
        else:
            self._certify_proposal(found, now, proposals, measured, ask)

        if found.all_safe and found.target is not None and measured is not None:
            outcome, cause = self._move(now, found.target, measured)
        else:
            outcome, cause = "hold", self._hold(now, found.cause or causes.WAITING, measured)
        command = self._motion.command
        self._remember(measured, followed)
        return Decision(
            time=now,
            outcome=outcome,
            command=None if command is None else tuple(command.tolist()),
            cause=cause,
            certificates=found.states,
            proposed=None if found.target is None else tuple(found.target.tolist()),
            proposal=found.proposal,
            scores=tuple(found.scores),
            threshold=self._judge.threshold if self._judge else None,
            shadow=self._model.shadow,
            latched=self._latch.cause is not None,
            errand=self._errand.order if self._errand else "",
            dropped=self._schedule.dropped,
            refusal=" ".join(filter(None, refusals)),
        )

    def _catch_up(self, now: float) -> None:
        """If the gate itself did not run for a while, the arm was held all that time."""
        if self._stepped is not None and now - self._stepped > self.silence and not self._motion.holding:
            self._hold(self._stepped, causes.absent(now - self._stepped, self.silence), None)
            self._schedule.clear(now - self.silence)
            self._remember(None, None)
        self._stepped = now
        self._latch.expire(now, self._held_for or causes.WAITING)

    def _take(self, now: float, events: Iterable[Event]) -> tuple[list[Proposed], list[Order], Floats | None]:
        proposals, orders, followed = [], [], None
        for event in events:
            if isinstance(event, Sensed):
                before = self._senses.tick
                if self._senses.take(event, now):
                    self._start_afresh(before.time)
                    if event.episode != before.episode:  # a link that reconnects by itself is nobody's choice
                        self._latch.rest()
            elif isinstance(event, Proposed):
                proposals.append(event)
            elif isinstance(event, Followed):
                followed = event.command
            elif isinstance(event, Ordered):
                orders.append(event.order)
            elif isinstance(event, Rivals):
                self._rivals = event.count
            elif isinstance(event, Unheard):
                self._unheard = event.topic
            else:
                self._latch.set(event.cause)
        return proposals, orders, followed

    def _start_afresh(self, barrier: float) -> None:
        self._schedule.clear(barrier)
        self._last = self._held_for = None
        if self._errand is None:
            self._motion.hold(None)
        if self._judge:
            self._judge.forget()

    def _obey(self, now: float, order: Order, hard: Cause | None) -> str:
        """Carry out an operator's order, or say why not."""
        if order == "stop":
            self._errand, self._latch.cause = None, causes.STOPPED
            return ""
        if order == "reset" and self._latch.cause is None:
            return ""
        if hard:
            return f"{order} refused: {hard.detail}"
        pose, session = self._rest if order == "park" else self._model.start, self._senses.tick.session
        if pose is None:
            return "park refused: this robot has no rest pose."
        self._errand = None
        self._start_afresh(now)
        if order == "recover" and self._judge and session and session.driver == "teleoperation":
            self._rescuer = session.id
        elif order != "reset":
            self._errand = Errand(order, self._model, pose)
        stopped = self._latch.cause in (causes.STOPPED, causes.STOPPED_AND_PARKED)
        self._latch.release()
        if stopped and order != "reset":  # only a reset lifts an operator's stop
            self._latch.set(causes.STOPPED)
        return ""

    def _by_hand(self) -> bool:
        session = self._senses.tick.session
        return self._judge is None or (session is not None and session.id == self._rescuer)

    def _constraints(self) -> list[str]:
        names = ["latch", "exclusive", "arm", "sensors", "limits"]
        if self._errand:
            return names
        return [*names, "session", "proposal", *(() if self._by_hand() else self._learned)]

    def _session_fault(self) -> Cause | None:
        session = self._senses.tick.session
        if session is None:
            return causes.NO_SESSION
        if session.agreement != self._agreement:
            return causes.OTHER_AGREEMENT
        allowed = "teleoperation" if self._by_hand() else "policy"
        return None if session.driver == allowed else causes.WRONG_DRIVER[allowed]

    def _arm_fault(self, measured: Floats | None) -> Cause | None:
        if measured is None:
            return None  # the sensors' certificate holds the arm
        command, joints = self._motion.command, self._model.layout.joints
        stall = None if command is None or self._motion.holding else self._stall.check(command, measured)
        fault = stall or causes.overload([joint for joint in self._senses.tick.overloaded if joint in joints])
        if fault and fault != self._strained:
            self._motion.back_off(joints.index(fault.channel), measured)
        self._strained = fault
        return fault

    def _certify_proposal(self, found: Findings, now: float, new: list[Proposed], measured: Floats, ask: Ask) -> None:
        schedule, limits, joints = self._schedule, self._model.limits, self._model.layout.joints
        session, unused = self._senses.tick.session, schedule.remaining
        admitted = [proposal for proposal in new if session and schedule.admits(proposal, session.id, now)]
        for proposal in admitted:
            if fault := schedule.form_fault(proposal):
                found.proposal = proposal.number
                found.certify("proposal", fault)
                return
        if admitted:
            schedule.load(admitted[-1], self._last)
        target = found.target = schedule.due
        if target is None:
            return
        found.proposal = schedule.number
        found.certify("proposal", None)

        # A chunk is judged whole when it arrives, and each row again against the state that it meets.
        rows = schedule.remaining if admitted else target[None]
        fault = limits.position_fault(joints, rows, measured) if admitted else None
        origin = self._motion.origin(target, measured)
        found.certify("limits", fault or limits.way_fault(origin, target))
        if found.cause or self._judge is None or self._by_hand():
            return
        ahead = rows[1:] if len(rows) > 1 else None
        seams = {0: (rows, unused)} if admitted and len(unused) else {}
        views, estimates = self._senses.views(now), self._senses.estimates(now)
        for certifier in self._model.certifiers:
            plan = schedule.remaining if len(schedule.remaining) else target[None]
            found.certify(f"certifier:{certifier.name}", self._judge.certify(certifier, origin, plan, estimates))
        for score, fault in self._judge.assess(ask, measured, target, views, estimates, ahead, seams):
            found.scores.append(score)
            found.certify(f"scorer:{score.scorer}", fault)
        if admitted:
            found.certify("limits", limits.jump_fault(joints, rows, self._last))

    def _move(self, now: float, target: Floats, measured: Floats) -> tuple[Outcome, Cause | None]:
        limits, errand = self._model.limits, self._errand
        goal = target if errand else target.clip(limits.low, limits.high)
        ramping = self._motion.ramping
        steps = self._motion.move(goal, measured, limits.speed)
        self._held_for = None
        if errand:
            if errand.arrived(self._motion.command):
                self._errand = None
                self._start_afresh(now)
                if errand.order == "park":
                    self._latch.cause = causes.STOPPED_AND_PARKED if self._latch.cause else causes.PARKED
            return "limit", causes.ERRAND[errand.order]
        self._latch.moved()
        self._last = target
        if steps <= 2:  # a row that is still far off stays due, so that the arm keeps to the chunk's path
            self._schedule.advance(self._senses.tick.time)
        if steps > 1:
            return "limit", causes.RAMPING if ramping else causes.SLEWED
        cause = causes.clamped(self._model.layout.joints, target, goal)
        return ("limit" if cause else "execute"), cause

    def _hold(self, now: float, cause: Cause, measured: Floats | None) -> Cause:
        self._motion.hold(measured)
        self._last = None
        if self._errand:
            self._errand = None
            self._latch.set(cause)
        waiting = cause is causes.WAITING
        if not waiting:
            self._schedule.clear(now)
            self._held_for = cause
        elif self._by_hand():
            self._latch.pause()  # a person who pauses is still there
        # Until motion resumes, the fault that stopped it stays the cause.
        cause = self._held_for or cause
        self._latch.held(now, cause, fault=not waiting and self._senses.tick.session is not None)
        return self._latch.cause or cause

    def _remember(self, measured: Floats | None, followed: Floats | None) -> None:
        action = self._last
        if followed is not None and np.isfinite(followed).all():
            self._motion.command = action = followed
        if self._judge is None:
            return
        # A veto that rests on the steps before it is not lifted by asking again. Any other hold is a fresh start.
        vetoed = self._held_for is not None and self._judge.reads_history(self._held_for.kind)
        sent = self._motion.command
        if measured is not None and sent is not None and (self._last is not None or vetoed):
            self._judge.remember(measured, sent if action is None else action, sent)
        else:
            self._judge.forget()
