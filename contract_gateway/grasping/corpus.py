"""Tables of physically simulated grasps. Each scene depends on the seed and its own number alone."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from contract_gateway.grasping import sight
from contract_gateway.grasping.looking import look
from contract_gateway.grasping.objects import Objects, draw
from contract_gateway.grasping.scene import GraspScene
from contract_gateway.grasping.table import Table
from contract_gateway.progress import bars
from safety_gate.layout import Floats
from safety_gate.outcome.grasp import placed
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import Singles

ATTEMPTS = 8
SPREAD = np.array([0.015, 0.03, 0.6])  # the furthest from the anchor that is tried: m across, m along, rad

Seed = Sequence[int]


def scenes(count: int, seed: Seed, objects: Objects = "familiar") -> Iterator[tuple[GraspScene, np.random.Generator]]:
    """One simulator that shows each object in turn, and that scene's own random numbers."""
    with closing(GraspScene()) as scene, bars() as progress:
        for number in progress.track(range(count), description="Simulating"):
            random = np.random.default_rng([*seed, number])
            scene.show(draw(random, objects))
            yield scene, random


def observe(scene: GraspScene) -> tuple[Floats, Singles]:
    """The anchor, and the (views, F) observations."""
    pictures = {view: scene.render(view) for view in sight.VIEWS}
    anchor = sight.locate(pictures["top"])
    if anchor is None:
        raise RuntimeError(f"the top camera does not show {scene.item}")
    return anchor, np.array([sight.describe(*each, anchor) for each in pictures.items()], np.float32)


def simulate(count: int, seed: Seed, objects: Objects = "familiar", chooser: OutcomeModel | None = None) -> Table:
    """ATTEMPTS random grasps a scene. With a `chooser`, only the one that it ranks first, certified or not."""
    if chooser:
        sight.check_model(chooser)
    rows = []
    for scene, random in scenes(count, seed, objects):
        anchor, seen = observe(scene)
        if chooser:
            actions = chooser.choose(look(chooser, seen.__getitem__)[0])[0][None]
        else:
            actions = SPREAD * random.uniform(-1, 1, (ATTEMPTS, 3))
        rows.append((seen, actions, [scene.attempt(grasp) for grasp in placed(anchor, actions)]))
    return Table(sight.VIEWS, *(np.array(column) for column in zip(*rows, strict=True)))
