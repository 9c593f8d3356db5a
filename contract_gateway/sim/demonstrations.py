"""The expert's successful runs, as a LeRobot dataset."""

from contextlib import closing
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from contract_gateway.contract.units import JointMap
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.sim.expert import plan
from contract_gateway.sim.world import CAMERAS, JOINTS, RANGES, RATE, TASK, World
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Pixels

ATTEMPTS = 10  # for each demonstration; the first nearly always succeeds
SCENES = (2**32, 2**63)  # seeds to record, so that World(n) is an unseen scene for any everyday n


def record(folder: Path | str, episodes: int = 20, seed: int = 0) -> None:
    """Write `episodes` demonstrations, in LeRobot's degrees and with both cameras, to a new dataset at `folder`."""
    if episodes < 1:
        raise Refusal(f"cannot record {episodes} demonstrations: ask for at least one")
    random = np.random.default_rng(seed)
    units = JointMap.between(RANGES, "degrees")
    with closing(World()) as world:
        world.render("top")  # a machine that cannot render is refused before anything is written
        with DatasetWriter(Path(folder), JOINTS, RATE, CAMERAS) as writer:
            for _ in track(range(episodes), "Demonstrating", console=Console(stderr=True)):
                for state, action, frames in _demonstrate(world, random):
                    writer.add(units.from_radians(state), units.from_radians(action), frames)
                writer.end_episode(TASK)


def _demonstrate(world: World, random: np.random.Generator) -> list[tuple[Floats, Floats, dict[str, Pixels]]]:
    for _ in range(ATTEMPTS):
        scene = int(random.integers(*SCENES))
        world.reset(scene)
        steps = []
        for action in plan(world, scene):
            steps.append((world.positions, action, {camera: world.render(camera) for camera in CAMERAS}))
            world.command(action)
            world.advance(1 / RATE)
        if world.succeeded:
            return steps
    raise Refusal(f"the expert failed {ATTEMPTS} times running: check that the scene leaves the cube within reach")
