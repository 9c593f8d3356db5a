"""What the simulated example needs besides its model: the rest of a gate, fitted on grasps that succeeded."""

import numpy as np

import safety_gate
from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.grasping import corpus, motion
from contract_gateway.grasping.motion import RATE, UNITS
from contract_gateway.recordings.gate_file import Provenance, Source
from contract_gateway.sim.arm import JOINTS, RANGES
from contract_gateway.terms import workspace
from safety_gate.layout import Layout
from safety_gate.model import GateModel
from safety_gate.outcome.grasp import placed
from safety_gate.steps import Episode

STREAM = 9  # of the seed, apart from those of any corpus


def simulated_gate(tries: int = 300, seed: int = 0) -> tuple[GateModel, Provenance]:
    """About four in ten of the random `tries` succeed."""
    episodes = []
    for scene, random in corpus.scenes(tries, (seed, STREAM)):
        rows = motion.plan(placed(corpus.observe(scene)[0], corpus.SPREAD * random.uniform(-1, 1, 3)))
        rows, states = np.pad(rows, ((RATE // 3, RATE // 2), (0, 0)), "edge"), []
        for row in rows:
            states.append(scene.positions)
            scene.command(row)
            scene.advance(1 / RATE)
        if scene.succeeded:
            episodes.append(Episode(UNITS.from_radians(states), UNITS.from_radians(rows)))
    layout, rate = Layout(JOINTS, RATE, (1.0,) * len(JOINTS)), max(0.01, 1 / (len(episodes) + 1))
    model = safety_gate.fit(layout, episodes, false_block_rate=rate, workspace=workspace(RANGES, UNITS))
    seen = np.concatenate([episode.states for episode in episodes])
    statistics = Statistics(tuple(seen.mean(axis=0).tolist()), tuple(seen.std(axis=0).tolist()))
    source = Source("simulated grasps", tuple(range(len(episodes))), len(seen))
    return model, Provenance(Schema(JOINTS, RATE, "degrees"), statistics, (source,))
