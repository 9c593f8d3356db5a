"""What a policy is shown before any intervention: moments of the look-alike scene, or of a dataset."""

import itertools
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from contract_gateway.contract import images, readouts
from contract_gateway.contract.declaration import Offer, Schema
from contract_gateway.recordings.dataset import Dataset
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate
from safety_gate.frames import express
from safety_gate.layout import Floats, Pixels

EPISODES = 4  # of a dataset, since decoding them takes most of the time


@dataclass(frozen=True)
class View:
    joints: Floats
    frames: Mapping[str, Pixels]
    estimates: Mapping[str, Estimate]
    values: Mapping[str, Floats]  # each estimate's likeliest, in the base frame and its offer's unit


@dataclass(frozen=True)
class Situation:
    """Two worlds around one pose of the arm, which call for different actions."""

    here: View
    there: View


def in_scene(reads: Schema, count: int, seed: int) -> list[Situation]:
    """The other world has the cube and its look-alike exchanged. Scenes that the estimator cannot tell are skipped."""
    from contract_gateway.sim.arm import JOINTS
    from contract_gateway.sim.lookalike import route, vision
    from contract_gateway.sim.lookalike.scene import LookAlike

    def view(scene: LookAlike) -> View | None:
        frames = {name: scene.render(name) for name in scene.cameras}
        estimate = vision.estimate(frames)
        if estimate.problem or (best := readouts.likeliest(express(estimate))).weight < 0.9:
            return None
        joints, values = route.UNITS.from_radians(scene.positions), np.array(best.values)
        return View(joints, _sized(frames, reads), {vision.CHANNEL: estimate}, {vision.CHANNEL: values})

    found: list[Situation] = []
    random = np.random.default_rng([seed, 0])
    with closing(LookAlike()) as scene:
        _require(reads, Schema(JOINTS, 0, None, dict(scene.cameras), estimates={vision.CHANNEL: 3}), "the scene")
        while len(found) < count:
            scene.reset(int(random.integers(2**32)))
            here = view(scene)
            scene.arrange(scene.places[::-1])
            if here and (there := view(scene)):
                found.append(Situation(here, there))
    return found


def in_dataset(dataset: Dataset, reads: Schema, count: int, seed: int) -> list[Situation]:
    """Steps after which the arm moves. The other world is the one among them in which the arm is furthest away."""
    _require(reads, dataset.schema, dataset.root)
    random = np.random.default_rng([seed, 0])
    columns = [dataset.schema.joints.index(joint) for joint in reads.joints or dataset.schema.joints]
    indices, views = random.permutation(dataset.indices)[:EPISODES].tolist(), []
    dataset.require(indices, reads.cameras)
    for index in indices:
        episode = dataset.episode(index)
        later = episode.states.take(np.arange(len(episode.states)) + round(dataset.schema.rate / 2), 0, mode="clip")
        travel = np.abs(later - episode.states).max(axis=1)
        sound = np.isfinite(np.column_stack([travel, *episode.features.values()])).all(axis=1)
        moving = np.flatnonzero(sound & (travel >= np.median(travel[sound]))) if sound.any() else np.zeros(0, int)
        steps = set(random.permutation(moving)[: -(-count // len(indices))].tolist())
        frames: dict[int, dict[str, Pixels]] = {step: {} for step in steps}
        for camera in reads.cameras:
            for step, frame in enumerate(itertools.islice(dataset.frames(index, camera), max(steps, default=-1) + 1)):
                if step in steps:
                    frames[step][camera] = frame
        for step in sorted(steps):
            values = {name: episode.features[name][step] for name in reads.estimates}
            views.append(View(episode.states[step, columns], _sized(frames[step], reads), {}, values))
    if len(views) < 2:
        raise Refusal(f"{dataset.root} has fewer than two steps with finite values. Give a longer recording.")

    def furthest(here: View) -> View:
        there = max(views, key=lambda view: np.abs(view.joints - here.joints).sum())
        return replace(there, joints=here.joints)

    return [Situation(view, furthest(view)) for view in views[:count]]


def offered_by(dataset: Dataset, queries: Mapping[str, tuple[str, ...]]) -> Schema:
    """A dataset holds only values, so with no config a policy is audited on the queries that it declares."""
    offers = {name: Offer(dict.fromkeys(asked, 1.0)) for name, asked in queries.items()}
    return structs.replace(dataset.schema, offers=offers)


def _sized(frames: Mapping[str, Pixels], reads: Schema) -> dict[str, Pixels]:
    return {n: images.resize(frames[n], size) if any(size) else frames[n] for n, size in reads.cameras.items()}


def _require(reads: Schema, offered: Schema, where: str | Path) -> None:
    lacks = [name for name in reads.cameras if name not in offered.cameras]
    lacks += [name for name, size in reads.estimates.items() if offered.estimates.get(name) != size]
    lacks += [joint for joint in reads.joints if joint not in offered.joints]
    if lacks:
        raise Refusal(f"The policy reads {', '.join(lacks)}, which {where} lacks. Give a dataset with that: --data.")
