"""The scene's gate: fitted on scripted runs that knew where the cube was, with the target certificate added."""

from contextlib import closing

import numpy as np

import safety_gate
from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.recordings.gate_file import Provenance, Source
from contract_gateway.sim.arm import JOINTS, RANGES
from contract_gateway.sim.lookalike.route import UNITS, follow, poses
from contract_gateway.sim.lookalike.scene import LookAlike
from contract_gateway.sim.lookalike.vision import CHANNEL
from contract_gateway.sim.world import RATE
from contract_gateway.targeting import with_target
from contract_gateway.terms import workspace
from safety_gate.layout import Layout
from safety_gate.model import GateModel
from safety_gate.steps import Episode

RUNS, TICKS = 20, 330
SCENES = 2**40  # the first seed, past any everyday one


def scene_gate() -> tuple[GateModel, Provenance]:
    with closing(LookAlike()) as scene:
        episodes = [_demonstrate(scene, SCENES + run) for run in range(RUNS)]
    model = safety_gate.fit(Layout(JOINTS, RATE, (1.0,) * len(JOINTS)), episodes, workspace=workspace(RANGES, UNITS))
    seen = np.concatenate([episode.states for episode in episodes])
    statistics = Statistics(tuple(seen.mean(axis=0).tolist()), tuple(seen.std(axis=0).tolist()))
    source = Source("scripted runs", tuple(range(RUNS)), len(seen))
    return with_target(model, Provenance(Schema(JOINTS, RATE, "degrees"), statistics, (source,)), CHANNEL)


def _demonstrate(scene: LookAlike, seed: int) -> Episode:
    """It sets out, waits a while, and goes on to wherever the cube is by then."""
    scene.reset(seed)
    states, actions = [], [UNITS.from_radians(scene.positions)]
    for ticks, moving in ((5 + seed % RUNS, True), (30, False), (TICKS, True)):
        rows = [step[0] for step in follow(actions[-1], poses(scene.cube), 0, 0, ticks)]
        for row in rows if moving else rows[:1] * ticks:
            states.append(UNITS.from_radians(scene.positions))
            actions.append(row)
            scene.command(UNITS.to_radians(row))
            scene.advance(1 / RATE)
    return Episode(np.array(states), np.array(actions[1:]))
