"""Made-up pick-and-return episodes on an arm with dead time, lag and a top speed."""

import numpy as np

from safety_gate.layout import Layout
from safety_gate.steps import Episode

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
LAYOUT = Layout(JOINTS, 30.0, (1.0,) * 6)
REST, OVER, DOWN, ASIDE = (
    [10, -90, 90, 60, 0, 5],
    [50, -20, 40, 20, 40, 70],
    [-20, 30, -30, 75, -35, 70],
    [-60, -30, 30, 30, 20, 5],
)


def follow(actions, dead=1, start=None, low=-np.inf, high=np.inf):
    states = [actions[0] if start is None else start]
    for step in range(len(actions) - 1):
        pull = 0.45 * (actions[step - dead] - states[-1]) if step >= dead else 0
        states.append(np.clip(states[-1] + np.clip(pull, -9, 9), low, high))
    return Episode(np.array(states).round(1), actions)


def commands(seed, steps=45):
    random = np.random.default_rng(seed)
    poses = np.array([REST, OVER, DOWN, ASIDE, REST]) + random.uniform(-4, 4, (5, 6))
    ease = (1 - np.cos(np.linspace(0, np.pi, steps)))[:, None] / 2
    return np.vstack([poses[at] + ease * (poses[at + 1] - poses[at]) for at in range(4)])


def demonstrations(count=10):
    return [follow(commands(seed)) for seed in range(count)]
