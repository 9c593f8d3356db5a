"""The default epistemic scorer: how far a state and a proposed action are from anything demonstrated."""

from collections.abc import Sequence

import numpy as np

from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode, Steps
from safety_gate.world_model import WorldModel, hand_guided, recent

# The least, in degrees, that is worth a hold. Calibration widens each as far as the good runs need.
POSE = 12.0  # at the shoulder, about three fingers' width at the gripper
JUMP = 14.0  # under half of a gross fault, and over the seam between two chunks of a smooth policy
FIRST_LEAD = 40.0  # real episodes start with the leader arm up to 35 from the follower
ASTRAY = 12.0  # well over the sag of a loaded arm

# Hand-guided data shows no lag, so these stand in, in seconds.
USUAL_LAG = 0.15
LONG_LAG = 0.3


class Novelty(Compound):
    name = "novelty"
    findings = (
        "{} is, or is being sent, far from every demonstrated pose",
        "the command for {} jumps as it never did in the demonstrations",
        "the command for {} is far from where the joint is; check the units and the joint order",
    )

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self.model = WorldModel(arrays)
        self._guided = bool(arrays["hand_guided"].item())
        self.history = max(2, layout.steps(LONG_LAG)) if self._guided else 2
        self._degree = np.array(layout.degree)
        self._astray = np.where(layout.grippers, np.inf, ASTRAY * self._degree)  # a gripper stops on any object
        # A loosely held wrist must not excuse another joint's pose, nor a gripper that is switched a jump of the arm.
        # Jumps are too rare for a limit on each joint, which would block good runs that jump on another.
        joints = len(layout.joints)
        self.checks = np.concatenate([np.arange(joints), joints + layout.grippers, joints + 2 + layout.grippers])

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays:
        # A run may resume anywhere, so any demonstrated lead or speed is a good one to start with.
        lead, speed = FIRST_LEAD * np.array(layout.degree), np.zeros(len(layout.joints))
        for episode in episodes:
            trailing = recent(episode.states, len(episode.states), layout.steps(USUAL_LAG))
            lead = np.abs(np.vstack([lead, episode.actions - trailing[0], trailing[0] - trailing[-1]])).max(axis=0)
            speed = np.abs(np.vstack([speed, np.diff(episode.actions, axis=0)])).max(axis=0)
        guided = np.array([hand_guided(episodes)], np.uint8)
        return {**WorldModel.fit(layout, episodes), "lead": lead, "speed": speed, "hand_guided": guided}

    def measure(self, steps: Steps) -> Floats:
        count = steps.count
        states, actions = steps.states[-count:], steps.actions[-count:]
        strange = self.model.departure(np.concatenate([states, actions]))
        pose = np.maximum(strange[:count], strange[count:])

        # A command that falls back toward the arm, as when a policy plans afresh, counts half.
        lead, jump = np.abs(actions - states), self._jump(steps.actions, steps.sent, count)
        jump = np.maximum(np.minimum(jump, lead), jump / 2)

        if steps.ahead is not None and len(steps.ahead):
            # Each row gets no more than it would when executed, wherever the arm is by then.
            plan = np.concatenate([steps.actions[-2:], steps.ahead])
            pose[-1] = np.maximum(pose[-1], self.model.departure(steps.ahead).max(axis=0))
            jump[-1] = np.maximum(jump[-1], self._jump(plan, plan, len(steps.ahead)).max(axis=0) / 2)

        apart = self._parted(steps) if self._guided else np.zeros(states.shape)
        if count == len(steps.states):  # the first step has no earlier command to be compared with
            apart[0] = lead[0] / self.arrays["lead"]
        return np.concatenate([pose / POSE, jump / (JUMP * self._degree), apart], axis=1)

    def _jump(self, actions: Floats, sent: Floats, count: int) -> Floats:
        """How far each of the last `count` actions is from anything between stopping and keeping its speed."""
        now, last, before = recent(actions, count, 2)
        step, half = now - last, (last - before) / 2
        jump: Floats = np.maximum(np.abs(step - half) - np.abs(half), 0.0)
        # The speed to keep is unknown at the second step, and while the gate makes a row wait for the arm.
        unknown = (recent(sent, count, 1)[1] != last).any(axis=1)
        unknown[: max(0, count + 2 - len(actions))] = True
        if unknown.any():
            jump[unknown[:, None] & (np.abs(step) <= self.arrays["speed"])] = 0.0
        return jump

    def _parted(self, steps: Steps) -> Floats:
        """How far the arm is outside its recent commands. This is `Effect`'s job wherever that can be fitted."""
        count, states = steps.count, steps.states[-steps.count :]
        sent = recent(steps.sent, count, self.history)[1:]
        parted: Floats = np.maximum(states - sent.max(axis=0), sent.min(axis=0) - states).clip(0) / self._astray
        parted[: max(0, count + self.history - len(steps.states))] = 0.0
        return parted
