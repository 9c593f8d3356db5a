"""A policy with no network: it follows a blend of the demonstrations whose scene looks like this one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.images import thumbnail
from contract_gateway.policies.alignment import align, sample
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.likeness import Likeness, colour_places
from contract_gateway.recordings.dataset import Dataset
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout, guess_degree

MOST_DEMONSTRATIONS = 50  # spread through a larger dataset, since choosing cues takes time with their cube
STAGES = 20  # parts of the task, each with its own cues
CHUNK = 0.8  # s
SETTLE = 0.35  # s of ordinary motion over which a detour fades, and a new look at the scene takes over
SLACK = 1.2  # degrees: steps of the plan that match the arm to within this are told apart by time
LOST = 20.0  # degrees from the plan, past which the arm must have been moved
GRIPPER_WEIGHT = 0.6  # in those distances: a gripper stops wherever the object is


@dataclass(frozen=True)
class Plan:
    """A whole run on the shared timeline, and how far along it the arm was at `tick`."""

    states: Floats  # (T, J)
    actions: Floats  # (T, J)
    weights: Floats  # (N,) of the demonstrations
    step: int
    tick: int


class DemonstrationPolicy(Policy):
    """Follows the LeRobot dataset at `path`, in that dataset's units. It suits a dataset of one task, done one way.

    It reads `cameras`, by default all of the dataset's, and declares the others dropped.
    """

    def __init__(self, path: Path | str, cameras: Sequence[str] | None = None) -> None:
        dataset = Dataset(path)
        schema = dataset.schema
        picks = np.linspace(0, len(dataset.indices) - 1, min(len(dataset.indices), MOST_DEMONSTRATIONS))
        indices = [dataset.indices[round(pick)] for pick in picks]
        self._cameras = tuple(schema.cameras if cameras is None else cameras)
        dataset.require(indices, self._cameras)
        episodes = (dataset.episode(index, self._cameras) for index in indices)
        runs = [
            np.hstack([each.actions, each.states, *(colour_places(each.views[name]) for name in self._cameras)])
            for each in episodes
            if len(each.states) > 1 and np.isfinite([each.states, each.actions]).all()
        ]
        if not runs:
            raise Refusal(f"{path} has no episode to follow: record one with at least two steps and finite joints")

        read = replace(schema, cameras={name: schema.cameras[name] for name in self._cameras})
        dropped = tuple(name for name in schema.cameras if name not in read.cameras)
        self.declaration = Declaration("demonstration", "policy", read, dropped=dropped, statistics=dataset.statistics)

        joints = len(schema.joints)
        states = np.vstack(runs)[:, joints : 2 * joints]
        layout = Layout(schema.joints, schema.rate, guess_degree(schema.joints, states))
        self._degree = np.array(layout.degree)
        self._importance = np.where(layout.grippers, GRIPPER_WEIGHT, 1)
        self._chunk, self._settle = layout.steps(CHUNK), layout.steps(SETTLE)

        # From here on joints are in degrees. A scene is the joints, then each camera's colour places.
        for run in runs:
            run[:, : 2 * joints] /= np.tile(self._degree, 2)
        timelines = align([run[:, :joints] for run in runs])
        aligned = np.array([sample(run, rows) for run, rows in zip(runs, timelines, strict=True)])
        self._actions, self._states, _ = (part.copy() for part in np.split(aligned, [joints, 2 * joints], axis=2))
        self._scenes = aligned[..., joints:]
        self._length = aligned.shape[1]
        # Joints are a cue only without cameras: they predict a demonstration well, but would just confirm our own aim.
        cues = [slice(at, at + 2) for at in range(joints, self._scenes.shape[2], 2)] or [slice(joints)]
        middles = ((np.arange(STAGES) + 0.5) * self._length / STAGES).astype(int)
        self._stages = [Likeness.fit(self._scenes[:, step], cues, self._actions[:, step:]) for step in middles]
        self._spread = np.maximum(self._scenes.std(axis=(0, 1)), 5)
        self._state_travel, self._action_travel = self._travel(self._states), self._travel(self._actions)
        self._plan: Plan | None = None

    def reset(self) -> None:
        self._plan = None

    def act(self, observation: Observation) -> Floats:
        joints = observation.joints / self._degree
        places = [colour_places(thumbnail(observation.frames[name])[None])[0] for name in self._cameras]
        scene = np.concatenate([joints, *places])
        tick = observation.contract.tick
        plan = self._plan and self._continue(self._plan, joints, scene, tick)
        self._plan = plan = plan or self._start(joints, scene, tick)
        rows = np.minimum(plan.step + np.arange(self._chunk), self._length - 1)
        chunk: Floats = plan.actions[rows] * self._degree
        return chunk

    def _start(self, joints: Floats, scene: Floats, tick: int) -> Plan:
        """A plan from wherever the arm is, with no memory of how it came there."""
        unlike = np.square((self._scenes - scene) / self._spread).clip(max=9)
        # Joints say most about the stage. Cameras tell apart like poses, and failing that the earlier one wins.
        cost = 5 * unlike[..., : len(joints)].sum(axis=2) + unlike[..., len(joints) :].sum(axis=2)
        step = int((cost.min(axis=0) + np.linspace(0, 1, self._length)).argmin())
        starts = self._states[:, 0]
        if self._state_travel[step] < 2 and (np.abs(joints - starts.mean(axis=0)) < 3 * starts.std(axis=0) + 1).all():
            return self._blend(self._weigh(scene, 0), 0, tick, joints)  # a start pose may lie on another run's way
        for _ in range(2):
            weights = self._weigh(scene, step)
            states = np.tensordot(weights, self._states, 1)
            first = max(0, step - self._settle)
            matches = first + self._matches(states[first : step + self._settle], joints)
            step = int(matches[len(matches) // 2])
        return self._blend(weights, step, tick, joints)

    def _continue(self, plan: Plan, joints: Floats, scene: Floats, tick: int) -> Plan | None:
        """The plan, moved on as far as the arm has come. None if the arm has left it."""
        elapsed = max(1, tick - plan.tick)
        matches = self._matches(plan.states[plan.step : plan.step + min(elapsed, self._chunk) + self._settle], joints)
        # Time chooses only among steps that the arm matches. That gets through a pause, and waits out a hold.
        step = plan.step + int(matches[np.abs(matches - elapsed).argmin()])
        if np.linalg.norm((plan.states[step] - joints) * self._importance) > LOST:
            return None
        trust = 1 - np.exp(self._state_travel[plan.step] - self._state_travel[step])
        weights = plan.weights + trust * (self._weigh(scene, step) - plan.weights)
        return self._blend(weights, step, tick, plan.states[step], plan.actions[step])

    def _blend(self, weights: Floats, step: int, tick: int, state: Floats, action: Floats | None = None) -> Plan:
        """The weighted demonstrations, bent to pass through `state` and `action` at `step`.

        The bend fades with distance covered and not with time, so an arm at rest stays at rest.
        """
        states, actions = np.tensordot(weights, self._states, 1), np.tensordot(weights, self._actions, 1)
        detour = state - states[step]
        lead = detour if action is None else action - actions[step]
        states += detour * np.exp(-np.abs(self._state_travel - self._state_travel[step]))[:, None]
        actions += lead * np.exp(-np.abs(self._action_travel - self._action_travel[step]))[:, None]
        return Plan(states, actions, weights, step, tick)

    def _weigh(self, scene: Floats, step: int) -> Floats:
        stage: Likeness = self._stages[step * STAGES // self._length]
        return stage.weights(self._scenes[:, step], scene)

    def _matches(self, states: Floats, joints: Floats) -> NDArray[np.intp]:
        """The rows of `states` that are about as near to `joints` as any."""
        gaps = np.square((states - joints) * self._importance).sum(axis=1)
        # At speed, being a step early or late is no reason to change step.
        strides = np.square(np.diff(states, axis=0, append=states[-1:]) * self._importance).sum(axis=1)
        return np.flatnonzero(gaps <= gaps.min() + SLACK**2 + 2 * strides[gaps.argmin()])

    def _travel(self, runs: Floats) -> Floats:
        """(T,) distance that the mean of (N, T, J) runs has covered by each step, in units of SETTLE."""
        strides = np.linalg.norm(np.diff(runs.mean(axis=0), axis=0), axis=1)
        travel: Floats = np.append(0, strides.cumsum()) / (self._settle * strides.mean() + 1e-9)
        return travel
