"""A gate, a lagging arm and a clock, with every input under the test's control."""

import numpy as np

from safety_gate.calibration import Calibration
from safety_gate.events import JOINTS, Channel, Ordered, Proposed, Sensed, Session
from safety_gate.gate import Gate
from safety_gate.layout import THUMBNAIL, Layout
from safety_gate.limits import Limits
from safety_gate.model import GateModel
from safety_gate.scorers.base import Scorer

NAMES = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
LAYOUT = Layout(NAMES, 30.0, (1.0,) * 6, ("wrist",))
DT = 1 / 30
START = np.array([0.0, -40.0, 40.0, 20.0, 0.0, 10.0])
FRESH = Channel(True, True, age=0.0, interval=DT, health=1.0)
POLICY = Session("one", "policy", {JOINTS: 0.1, "wrist": 0.2})
HAND = Session("hand", "teleoperation", {JOINTS: 0.1, "wrist": 0.2})
LIMITS = Limits.of_range(LAYOUT, np.full(6, -100.0), np.full(6, 100.0))  # 12 a step; held past 130, or 24 a step


class Dial(Scorer):
    """Scores whatever the test sets, and keeps what it was asked."""

    name = "dial"
    parts = ("elbow_flex", "wrist")

    def __init__(self, layout=LAYOUT, arrays=None, **settings):
        super().__init__(layout, arrays or {})
        self.answer = lambda steps: np.zeros((steps.count, 2))
        self.asked = []
        vars(self).update(settings)

    @classmethod
    def fit(cls, layout, episodes):
        return {}

    def score(self, steps):
        self.asked.append(steps)
        return self.answer(steps)

    def set(self, joint, camera=0.0):
        self.answer = lambda steps: np.array([[joint, camera]])


def calibration(threshold=1.0, **scales):
    return Calibration(scales or {"dial": 1.0}, threshold, 0.05, 19, 1.0)


def model(dial=None, layout=LAYOUT, limits=LIMITS, **options):
    return GateModel(layout, limits, START, (dial or Dial(),), **options).lock(calibration())


class Scene:
    def __init__(self, driver="policy", dial=None, rest=None, **options):
        self.dial = dial or Dial()
        self.gate = Gate(model(self.dial, **options), driver, rest=rest)
        self.session = POLICY if driver == "policy" else HAND
        self.channels = {JOINTS: FRESH, "wrist": FRESH}
        self.views = {"wrist": np.zeros(THUMBNAIL, np.uint8)}
        self.position, self.goal = START.copy(), None
        self.follow, self.sag = np.full(6, 0.5), np.zeros(6)
        self.now, self.number, self.episode, self.overloaded, self.estimates = 0.0, 0, 0, (), {}
        self.decisions = []

    def proposal(self, rows, ago=0, **changes):
        """For the coming tick, computed from the tick `ago` ticks before it."""
        self.number += 1
        fields = {"session": self.session.id if self.session else "gone", "number": self.number}
        fields |= {"basis": round(self.now / DT + 1 - ago) * DT, "actions": np.array(rows, float, ndmin=2)}
        return Proposed(**fields | changes)

    def tick(self, rows=None, *events, silent=False):
        offered = [] if rows is None else [self.proposal(rows)]
        self.now = round(self.now / DT + 1) * DT
        status = self.session, self.episode, self.overloaded, self.estimates
        sensed = Sensed(self.now, dict(self.channels), self.position.copy(), self.views, *status)
        decision = self.gate.step(self.now, [*([] if silent else [sensed]), *offered, *events])
        if decision.command is not None:
            self.goal = np.array(decision.command)
            self.position = self.position + self.follow * (self.goal - self.sag - self.position)
        self.decisions.append(decision)
        return decision

    def run(self, ticks, rows=None, **options):
        return [self.tick(rows, **options) for _ in range(ticks)]

    def sweep(self, ticks, speed=1.0, joint=0):
        """Single steps that go on from the last command."""
        return [self.tick(moved(START if self.goal is None else self.goal, joint, speed)) for _ in range(ticks)]

    def order(self, order, rows=None):
        return self.tick(rows, Ordered(order))

    def running(self):
        self.run(3, START)
        assert self.decisions[-1].outcome == "execute"
        return self

    def steps(self):
        """How far the command moved at each tick, per joint."""
        return np.diff([d.command for d in self.decisions if d.command is not None], axis=0)


def moved(pose, joint, by):
    pose = np.array(pose, float)
    pose[joint] += by
    return pose


def line(start, speed, rows, joint=0):
    return np.array([moved(start, joint, speed * row) for row in range(rows)])
