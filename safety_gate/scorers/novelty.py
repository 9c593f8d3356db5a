"""The default epistemic scorer: how far a state and a proposed action are from anything demonstrated."""

from collections.abc import Sequence

import numpy as np

from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.compound import Compound
from safety_gate.steps import Episode, Steps
from safety_gate.world_model import WorldModel, recent

# The least, in degrees, that is worth a hold. Calibration widens each as far as the good runs need.
POSE = 18.0  # over all joints together; about a hand's width at the gripper
JUMP = 14.0  # under half of a gross fault, and over the seam between two chunks of a smooth policy
FIRST_LEAD = 40.0  # real episodes start with the leader arm up to 35 from the follower

USUAL_LAG = 0.15  # seconds by which a command leads a real arm, which hand-guided data does not show


class Novelty(Compound):
    name = "novelty"
    history = 2
    findings = (
        "{} is, or is being sent, far from every demonstrated pose",
        "the command for {} jumps as it never did in the demonstrations",
        "the first command for {} is far from where the joint is; check the units and the joint order",
    )

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        super().__init__(layout, arrays)
        self.model = WorldModel(arrays)
        self._jump = JUMP * np.array(layout.degree)
        # A gripper may be commanded like a switch, which must not excuse a jump of the arm.
        self.checks = np.concatenate([np.zeros(len(layout.joints), int), 1 + layout.grippers, 3 + layout.grippers])

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays:
        lead = FIRST_LEAD * np.array(layout.degree)
        for episode in episodes:  # a run may resume anywhere, so any demonstrated lead is a good first one
            trailing = recent(episode.states, len(episode.states), layout.steps(USUAL_LAG))
            lead = np.maximum(lead, np.abs(episode.actions - trailing[0]).max(axis=0))
            lead = np.maximum(lead, np.abs(trailing[0] - trailing[-1]).max(axis=0))
        return {**WorldModel.fit(layout, episodes), "lead": lead}

    def measure(self, steps: Steps) -> Floats:
        count = steps.count
        states = steps.states[-count:]
        commands = recent(steps.actions, count, 2)
        strange = self._strangeness(np.concatenate([states, commands[0]]))
        pose = np.maximum(strange[:count], strange[count:])

        # A command that falls back toward the arm, as when a policy plans afresh, counts half.
        jump = _jump(commands)
        jump = np.maximum(np.minimum(jump, np.abs(commands[0] - states)), jump / 2)

        if steps.ahead is not None and len(steps.ahead):
            # Each row gets no more than it would when executed, wherever the arm is by then.
            plan = recent(np.concatenate([steps.actions[-2:], steps.ahead]), len(steps.ahead), 2)
            pose[-1] = np.maximum(pose[-1], self._strangeness(steps.ahead).max(axis=0))
            jump[-1] = np.maximum(jump[-1], _jump(plan).max(axis=0) / 2)

        lead = np.zeros(states.shape)
        if count == len(steps.states):  # the first step has no earlier command to be compared with
            lead[0] = np.abs(steps.actions[0] - states[0]) / self.arrays["lead"]
        return np.concatenate([pose, jump / self._jump, lead], axis=1)

    def _strangeness(self, poses: Floats) -> Floats:
        """The distance to the demonstrations in the column of the joint that is furthest off, and less in the others."""
        away = self.model.departure(poses)
        distance = np.hypot.reduce(away, axis=1, keepdims=True)
        shared: Floats = away * (distance / (POSE * away.max(axis=1, keepdims=True) + 1e-12))
        return shared


def _jump(commands: Floats) -> Floats:
    """How far a command is from anything between stopping and keeping its speed. `commands` is (3, N, J), newest first."""
    step = commands[0] - commands[1]
    half = (commands[1] - commands[2]) / 2
    beyond: Floats = np.maximum(np.abs(step - half) - np.abs(half), 0.0)
    return beyond
