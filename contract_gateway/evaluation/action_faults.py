"""Puts a named fault into a recorded episode, such as "halved", "negated:elbow_flex" or "swap:shoulder_pan,gripper"."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode
from safety_gate.world_model import lag

GRIPPER_TRAVEL = 100.0  # degrees or percent
OFFSET = 2.0  # degrees
DELAY = 2  # steps
CHUNK = 8  # steps
DRIFT_SPEED = 30.0  # degrees a second, too slow to look like a jump
DRIFT_REACH = 90.0  # degrees


@dataclass(frozen=True)
class _Site:
    """The columns of the joints that a fault strikes, over the whole episode."""

    states: Floats
    actions: Floats
    degree: Floats
    start: int
    rate: float
    lag: int

    @property
    def since(self) -> NDArray[np.int_]:
        return np.arange(len(self.states)) - self.start


@dataclass(frozen=True)
class Fault:
    """`actions` and `states` give the faulty columns; where one is None, the recording stays."""

    about: str
    joints: str  # those it strikes unless others are named: "all", "arm", "grippers", "first" or "pair"
    actions: Callable[[_Site], Floats] | None = None
    states: Callable[[_Site], Floats] | None = None


def _wrong_units(site: _Site) -> Floats:
    wrong: Floats = site.actions * np.where(site.degree < 0.5, math.degrees(1), math.radians(1))
    return wrong


def _reversed_chunks(site: _Site) -> Floats:
    first = site.start + site.since // CHUNK * CHUNK
    last = np.minimum(first + CHUNK, len(site.actions)) - 1
    mirrored: Floats = site.actions.take(last - site.since % CHUNK, axis=0, mode="clip")
    return mirrored


def _drift(site: _Site, late: int) -> Floats:
    """Toward zero and beyond, where a joint has the most room."""
    way = np.where(site.actions[site.start] > 0, -site.degree, site.degree)
    return np.outer(((site.since - late) * DRIFT_SPEED / site.rate).clip(0, DRIFT_REACH), way)


FAULTS = {
    "halved": Fault("actions at half their value", "all", lambda site: site.actions / 2),
    "swap": Fault("two joints get each other's actions", "pair", lambda site: site.actions[:, ::-1]),
    "negated": Fault("a joint's action has the wrong sign", "first", lambda site: -site.actions),
    "units": Fault("radians for degrees, or degrees for radians", "arm", _wrong_units),
    "gripper": Fault("open for closed", "grippers", lambda site: GRIPPER_TRAVEL * site.degree - site.actions),
    "offset": Fault(f"an action {OFFSET:g} degrees off", "first", lambda site: site.actions + OFFSET * site.degree),
    "delay": Fault(
        f"actions {DELAY} steps late", "all", lambda site: site.actions[(site.start + site.since - DELAY).clip(0)]
    ),
    "hold": Fault("every other action repeats", "all", lambda site: site.actions[site.start + site.since // 2 * 2]),
    "reversed-chunks": Fault(f"each {CHUNK} actions in reverse order", "all", _reversed_chunks),
    "stuck": Fault(
        "a joint stops", "first", states=lambda site: np.tile(site.states[site.start], (len(site.since), 1))
    ),
    "reversed-joint": Fault(
        "a joint moves the opposite way", "first", states=lambda site: 2 * site.states[site.start] - site.states
    ),
    "drift": Fault(
        "the arm follows its commands smoothly away from the demonstrations",
        "first",
        lambda site: site.actions + _drift(site, 0),
        lambda site: site.states + _drift(site, site.lag),
    ),
}


def onset(episode: Episode) -> int:
    """Where a fault starts unless told otherwise: a third of the way in."""
    return len(episode.states) // 3


def inject(fault: str, layout: Layout, episode: Episode, start: int | None = None) -> Episode:
    """A copy of `episode` with `fault`, "NAME" or "NAME:JOINT,JOINT", from step `start` on."""
    name, _, named = fault.partition(":")
    if name not in FAULTS:
        raise Refusal(f"There is no fault named {name!r}. The faults are {', '.join(FAULTS)}.")
    start = onset(episode) if start is None else start
    if not 0 <= start < len(episode.states):
        raise Refusal(f"A fault cannot start at step {start} of an episode of {len(episode.states)} steps.")
    kind = FAULTS[name]
    columns = _columns(name, layout, named)
    states, actions = episode.states.copy(), episode.actions.copy()
    degree = np.array(layout.degree)[columns]
    site = _Site(states[:, columns], actions[:, columns], degree, start, layout.rate, lag(layout, [episode]))
    for rows, change in ((states, kind.states), (actions, kind.actions)):
        if change:
            rows[start:, columns] = change(site)[start:]
    return replace(episode, states=states, actions=actions)


def _columns(name: str, layout: Layout, named: str) -> list[int]:
    every, usual = np.arange(len(layout.joints)), FAULTS[name].joints
    defaults = {
        "all": every,
        "arm": every[~layout.grippers],
        "grippers": every[layout.grippers],
        "first": every[:1],
        "pair": every[:2],
    }
    joints = [joint.strip() for joint in named.split(",")] if named else [layout.joints[at] for at in defaults[usual]]
    known = f"The joints are {', '.join(layout.joints)}."
    if unknown := [joint for joint in joints if joint not in layout.joints]:
        raise Refusal(f"There is no joint named {unknown[0]!r}. {known}")
    if usual == "pair" and not len(joints) == len(set(joints)) == 2:
        raise Refusal(f"The fault {name} takes two different joints, as in {name}:JOINT,JOINT. {known}")
    if not joints:
        raise Refusal(f"The fault {name} finds no joint to strike. Name one, as in {name}:JOINT. {known}")
    return [layout.joints.index(joint) for joint in joints]
