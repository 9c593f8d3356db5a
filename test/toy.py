"""A small made-up task: a dataset, its gate and a robot's config, with no simulator."""

import numpy as np
import yaml
from scene import NAMES

from contract_gateway.config import load_config
from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.terms import Terms

CENTRE = np.array([10.0, -40.0, 45.0, 30.0, -70.0, 20.0])
SWING = np.array([35.0, 20.0, -15.0, 12.0, 8.0, 15.0])
SIZE = (64, 48)


def run(seed, steps=90):
    """States and actions, in degrees, of one swing out and back."""
    random = np.random.default_rng(seed)
    phase = np.sin(np.linspace(0, np.pi, steps))[:, None] ** 2
    actions = CENTRE + random.normal(0, 1, 6) + SWING * random.uniform(0.9, 1.1, 6) * phase
    states = np.empty_like(actions)
    states[0] = actions[0]
    for step in range(1, steps):
        states[step] = states[step - 1] + 0.35 * (actions[step - 1] - states[step - 1])
    return states, actions


def picture(number):
    """A gradient that differs a little from frame to frame, as a live camera's does."""
    gradient = np.add.outer(np.arange(SIZE[1]), np.arange(SIZE[0]))[..., None] + np.array([20, 60, 100])
    return (gradient + np.random.default_rng(number).integers(0, 6, gradient.shape)).astype(np.uint8)


def write_dataset(folder, episodes=8, joints=NAMES, rate=30, cameras=(), change=lambda s, a: (s, a), first=0):
    with DatasetWriter(folder, joints, rate, dict.fromkeys(cameras, SIZE)) as writer:
        for seed in range(first, first + episodes):
            for step, (state, action) in enumerate(zip(*change(*run(seed)), strict=True)):
                writer.add(state, action, dict.fromkeys(cameras, picture(step)))
            writer.end_episode("swing")
    return folder


def write_config(folder, arm=None, camera=None, **settings):
    joints = {name: {"range": [0.0, 1.0] if name == "gripper" else [-3.14, 3.14]} for name in NAMES}
    config = {
        "arms": [{"joints": joints, "rate": 30} | (arm or {})],
        "cameras": {"wrist": {"topic": "/wrist/image_raw", "size": list(SIZE)} | (camera or {})},
        "recorder": {"enabled": False},
        "console": {"enabled": False},
    }
    path = folder / "robot.yaml"
    path.write_text(yaml.safe_dump(config | settings, sort_keys=False))
    return path


def terms(folder, gate=None, **settings):
    """Behind this gate file, or in teleoperation mode without one."""
    return Terms.from_config(load_config(write_config(folder, **settings), gate=gate, teleoperation=gate is None))


def declaration(driver="policy", schema=None, **fields):
    stated = {"joints": NAMES, "rate": 30.0, "units": "degrees", "cameras": {"wrist": SIZE}} | (schema or {})
    return Declaration("test", driver, Schema(**stated), **fields)
