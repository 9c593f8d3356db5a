"""No sequence of events makes the gate send a moving command without every certificate safe.

The oracle keeps its own account of the faults that it has injected, so it does not rest on the gate's certificates.
"""

import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from msgspec.structs import replace
from scene import DT, FRESH, HAND, LIMITS, POLICY, START, Scene, line

from safety_gate.events import Channel, Ordered, Rivals

CHANNELS = [replace(FRESH, age=0.5), replace(FRESH, valid=False), replace(FRESH, interval=2.0), Channel()]
SCORES = [lambda s: np.array([[3.0, 0]]), lambda s: np.array([[math.nan, 0]]), lambda s: 1 / 0, lambda s: None]
BAD = [math.nan, math.inf, 500.0, -500.0]


class Events(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.scene = Scene(rest=START - 10)
        self.good_score = self.scene.dial.answer
        self.events, self.offered = [], {}
        self.rivals, self.stopped, self.errand, self.cuts, self.cleared = 0, False, False, 0, -1.0
        self.sessions = 0

    @rule(name=st.sampled_from(["joints", "wrist"]), channel=st.sampled_from(CHANNELS))
    def break_sensor(self, name, channel):
        self.scene.channels[name] = channel

    @rule(answer=st.sampled_from(SCORES))
    def break_scorer(self, answer):
        self.scene.dial.answer = answer

    @rule(session=st.sampled_from([None, POLICY, replace(HAND, agreement="other"), replace(POLICY, agreement="other")]))
    def change_session(self, session):
        self.sessions += 1
        self.scene.session = session and replace(session, id=str(self.sessions))

    @rule(count=st.integers(0, 1))
    def rival(self, count):
        self.rivals = count
        self.events.append(Rivals(count))

    @rule(order=st.sampled_from(["stop", "reset", "recover", "park"]))
    def order(self, order):
        self.events.append(Ordered(order))

    @rule(push=st.floats(-30, 30), jam=st.booleans(), overload=st.booleans())
    def disturb_arm(self, push, jam, overload):
        self.scene.position[1] += push
        self.scene.follow[2] = 0.0 if jam else 0.5
        self.scene.overloaded = ("elbow_flex",) * overload

    @rule(reset=st.booleans())
    def mend_and_drive(self, reset):
        scene = self.scene
        scene.channels, scene.overloaded, scene.dial.answer = {"joints": FRESH, "wrist": FRESH}, (), self.good_score
        if scene.session is None or scene.session.agreement:
            self.change_session(POLICY)
        self.rival(0)
        if reset:
            self.order("reset")
        self.pass_time(1, False, 0)
        self.propose(0, 2.0, 20, None, 2, ticks=3)

    @rule(
        ago=st.integers(0, 12),
        speed=st.floats(-15, 15),
        rows=st.integers(1, 20),
        bad=st.none() | st.sampled_from(BAD),
        joint=st.integers(0, 5),
        ticks=st.integers(1, 4),
    )
    def propose(self, ago, speed, rows, bad, joint, ticks):
        chunk = line(self.scene.position, speed, rows, joint)
        if bad is not None:
            chunk[-1, joint] = bad
        proposal = self.scene.proposal(chunk, ago)
        self.offered[proposal.number] = proposal
        self.events.append(proposal)
        self.pass_time(ticks, False, 0)

    @rule(ticks=st.sampled_from([1, 3, 20, 320]), silent=st.booleans(), skipped=st.sampled_from([0, 0, 10]))
    def pass_time(self, ticks, silent, skipped):
        if silent:  # what the gate has not been told of cannot count against it, until the silence is too long
            skipped += 4
        self.scene.now += skipped * DT
        for _ in range(ticks):
            self.step(silent)

    def step(self, silent):
        scene, events, self.events = self.scene, self.events, []
        before, measured = scene.goal, scene.position.copy()
        decision = scene.tick(None, *events, silent=silent)
        blind = silent or scene.channels["joints"] != FRESH
        broken = blind or self.rivals or scene.overloaded
        unfit = broken or scene.channels["wrist"] != FRESH or scene.session is None or scene.session.agreement
        for order in [event.order for event in events if isinstance(event, Ordered)]:
            self.stopped = order == "stop" or (self.stopped and not (order == "reset" and not broken))
            self.errand = order in ("recover", "park") or (self.errand and order != "stop")
        if unfit:
            self.cleared = scene.now

        if decision.outcome == "hold":
            assert decision.cause.state != "safe"
            if before is None:
                assert decision.command is None
                return
            # A hold never moves the gripper, and moves a joint's command only toward the arm.
            command = np.array(decision.command)
            assert command[5] == before[5]
            assert (np.abs(command - measured) <= np.abs(before - measured) + 1e-9).all()
            assert not blind or (command == before).all()
            self.cuts += bool((command != before)[[0, 1, 3, 4]].any() and not decision.latched)
            assert self.cuts <= 1
            return

        self.cuts = 0
        assert set(decision.certificates.values()) == {"safe"}
        assert not broken
        command = np.array(decision.command)
        start = measured if before is None else before
        resumed = np.abs(command - measured) <= 6 + 0.4 + 1e-9
        assert ((np.abs(command - start) <= LIMITS.speed + 1e-9) | resumed).all()
        if decision.cause and decision.cause.kind in ("recover", "park"):
            assert self.errand
            return
        proposal = self.offered[decision.proposal]
        assert not unfit
        assert not self.stopped
        assert scene.dial.answer is self.good_score
        assert proposal.session == scene.session.id
        assert proposal.basis > self.cleared
        assert np.isfinite(proposal.actions).all()
        assert (np.abs(decision.proposed) <= 130).all()
        assert decision.proposed in map(tuple, proposal.actions.tolist())


TestEvents = Events.TestCase
TestEvents.settings = settings(max_examples=150, stateful_step_count=40)
