"""The outcome certificate on simulated scenes that it was neither trained nor calibrated on. The last line is JSON.

python benchmarks/outcome.py [--seed N] [--scale 0.1] [--keep FOLDER]
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import ConvexHull
from threadpoolctl import threadpool_limits

from contract_gateway.grasping import calibrating, corpus, invariance, measures, motion, sight
from contract_gateway.grasping.example import simulated_gate
from contract_gateway.grasping.locking import lock
from contract_gateway.grasping.model_file import certifier_of
from contract_gateway.grasping.policy import GraspPolicy
from contract_gateway.grasping.sender import Sender
from contract_gateway.grasping.table import Table
from contract_gateway.grasping.trial import Trial
from contract_gateway.progress import console
from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.training.outcome import Recipe, train
from contract_gateway.training.outcome_fitting import from_simulator
from safety_gate.kinematics import TIP
from safety_gate.layout import Floats
from safety_gate.outcome import grasp, packet
from safety_gate.outcome.certifier import CHANNEL
from safety_gate.outcome.model import OutcomeModel

RISK, LOSS = 0.05, 0.2
RANKED, CHOSEN, UNSEEN_RANKED, LOOP, TIMED, FEEDBACK, UNSEEN_CHOSEN = 10, 11, 12, 15, 16, 17, 18  # streams of the seed
ALLOWED, LONGEST = 3.6, 10.0  # seconds: a grasp that is never held takes 3.3
JAWS = (TIP[1] - grasp.MIDDLE, 0.036, 0.006)  # m: the fixed and the open jaw from the grasp's centre; half a pad
FRICTION = 0.5


def wrench_score(top: Floats, action: Floats) -> float:
    """Ferrari-Canny epsilon in the plane, on the box that the top view gives. Zero if a jaw misses or lands on it."""
    cells = top[: sight.CELLS**2].reshape(sight.CELLS, sight.CELLS)
    places = (np.arange(sight.CELLS) - (sight.CELLS - 1) / 2) * sight.CROP / sight.CELLS
    half = np.sqrt([3 * np.average(places**2, weights=cells.sum(axis)) for axis in (0, 1)])
    across = np.array([np.cos(action[2]), np.sin(action[2])])
    wrenches = []
    for side in (-JAWS[2], JAWS[2]):
        start = action[:2] + side * np.array([-across[1], across[0]])
        ends = np.sort((np.array([-half, half]) - start) / across, axis=0)
        faces = ends[0].argmax(), ends[1].argmin()
        enters, leaves = ends[0, faces[0]], ends[1, faces[1]]
        if enters >= leaves:
            continue
        if enters < JAWS[0] or leaves > JAWS[1]:
            return 0.0
        for distance, face in zip((enters, leaves), faces, strict=True):
            point = start + distance * across
            for lean in (-FRICTION, FRICTION):
                force = -np.sign(point[face]) * np.eye(2)[face] + lean * np.eye(2)[1 - face]
                wrenches.append([*force, (point[0] * force[1] - point[1] * force[0]) / np.linalg.norm(half)])
    return max(0.0, -ConvexHull(wrenches, qhull_options="QJ").equations[:, -1].max()) if wrenches else 0.0


def first_view(model: OutcomeModel, table: Table, packed: bool) -> measures.Figures:
    beliefs = model.believe({0: table.observations[:, 0]})
    sent = [model.received(beliefs[scene]) if packed else beliefs[scene] for scene in range(len(table))]
    return measures.ranking(np.array(list(map(model.confidence, sent, table.actions))), table)


def rankings(model: OutcomeModel, rivals: dict[str, OutcomeModel], table: Table) -> dict[str, Any]:
    scenes = zip(table.observations, table.actions, strict=True)
    wrenches = np.array([[wrench_score(seen[0], action) for action in actions] for seen, actions in scenes])
    return {
        "base_rate": float(table.success.mean()),
        "deployed": measures.ranking(calibrating.confidences(model, table), table),
        "ten_bytes": first_view(model, table, packed=True),
        "float32": first_view(model, table, packed=False),
        **{name: first_view(rival, table, packed=False) for name, rival in rivals.items()},
        "wrench": measures.ranking(wrenches, table),
    }


def certificate(model: OutcomeModel, table: Table) -> dict[str, Any]:
    confidence = calibrating.confidences(model, table)
    found = measures.certificate(model, *calibrating.selected(confidence, table))
    return found | {"success_at_25": measures.ranking(confidence, table)["success_at_25"]}


def shifted(model: OutcomeModel, feedback: int, count: int, seed: int) -> dict[str, Any]:
    """On unseen shapes, before and after an update from other scenes of those shapes."""
    followed = calibrating.updated(model, corpus.simulate(feedback, (seed, FEEDBACK), "unseen", model))
    unseen = corpus.simulate(count, (seed, UNSEEN_CHOSEN), "unseen", model)
    return {"fixed": certificate(model, unseen), "updated": certificate(followed, unseen)}


def closed_loop(gate: GateFile, count: int, seed: int, loss: float) -> dict[str, Any]:
    """Each of the belief's packets is lost with this chance. A grasp is done when the hand is back up, shut."""
    trial, times, won, held, causes = Trial(gate), [], [], 0, set()
    for scene, random in corpus.scenes(count, (seed, LOOP)):
        started, steps, stopped = None, 0, False
        for decision in trial.run(scene, GraspPolicy(gate), LONGEST, lambda _, r=random: r.random() < loss):
            command = motion.UNITS.to_radians(decision.command or motion.UNITS.from_radians(motion.LOOK))
            started = started or not motion.looking(command)
            if started and decision.outcome == "hold" and decision.cause:
                stopped = True
                causes.add(decision.cause.kind)
            steps += command[5] < grasp.OFF_JAW and grasp.hand(command[None])[1][0] > motion.HOVER - 1e-4
            if steps > motion.WAIT:
                times.append(decision.time)
                won.append(scene.succeeded)
                break
            if decision.latched or (not started and decision.time > ALLOWED / 2):
                break
        held += stopped
    return {
        "scenes": count,
        "grasps": len(won),
        "grasps_on_time": int((np.array(times) < ALLOWED).sum()),
        "successes": int(sum(won)),
        "held_on_the_way": held,
        "causes": sorted(causes),
        "mean_seconds": measures.share(np.array(times)),
    }


def decisions(gate: GateFile, count: int, seed: int) -> dict[str, Any]:
    """CPU time from pictures to the gate's verdict on the chunk. Also, one packet a scene over a lossy link."""
    certifier, times, sizes, acted = certifier_of(gate), [], [], []
    sender, model = Sender(certifier.model), certifier.model
    for scene, random in corpus.scenes(count, (seed, TIMED)):
        pictures = {view: scene.render(view) for view in sight.VIEWS}
        start = time.thread_time()
        sent = sender.estimate(0.0, motion.LOOK, pictures.__getitem__)
        anchor, belief = packet.unpack(sent.data, model.ranges)
        pose = grasp.placed(anchor, model.choose(belief)[0])
        rows = motion.UNITS.from_radians(motion.plan(pose))
        safe = certifier.certify(rows[0], rows, {CHANNEL: sent}) is None
        times.append(1e3 * (time.thread_time() - start))
        sizes.append(len(sent.data))
        lossy = certifier.certify(rows[0], rows, {} if random.random() < LOSS else {CHANNEL: sent}) is None
        acted.append((safe, lossy, scene.attempt(pose)[0]))
    whole, lossy_link, success = np.array(acted, bool).T
    return {
        "median_ms": float(np.median(times)),
        "p99_ms": float(np.quantile(times, 0.99)),
        "bytes": max(sizes),
        "one_packet": {
            name: {"acts": measures.share(acts), "success": measures.share(success[acts])}
            for name, acts in (("no_loss", whole), ("lossy", lossy_link))
        },
    }


def null_spaces(model: OutcomeModel, seed: int, probes: int) -> dict[str, Any]:
    found = {shape: invariance.compare(model, shape, seed, probes) for shape in ("can", "ball", "block")}
    return {
        shape: {
            "predicted": (each.predicted**2).sum(axis=0).round(2).tolist(),
            "measured": (each.measured**2).sum(axis=0).round(2).tolist(),
            "dimensions": [len(each.predicted), len(each.measured)],
            "degrees": each.degrees.round(1).tolist(),
            "overlooked": each.overlooked,
        }
        for shape, each in found.items()
    }


def run(seed: int, scale: float, folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}

    def note(name: str, figures: Any) -> None:
        found[name] = figures
        console.print(f"{name} ({time.process_time():.0f} s of CPU): {json.dumps(figures)}")

    def some(count: int) -> int:
        return max(2, round(count * scale))

    recipe, began = replace(Recipe(), steps=some(Recipe.steps)), time.process_time()
    model, training = from_simulator(max(100, some(3000)), RISK, recipe, seed)
    gate = lock(folder / "grasp.gate", model, *simulated_gate(max(30, some(300)), seed), {})
    note("corpus_and_training_s", time.process_time() - began)
    note("certificate", certificate(model, corpus.simulate(some(2000), (seed, CHOSEN), chooser=model)))

    blind = train(replace(training, observations=0 * training.observations), replace(recipe, steps=some(1000)), seed)
    rivals = {
        "constant": blind.changed(view0=0 * blind.arrays["view0"]),  # it goes on seeing nothing
        "no_bottleneck": train(training, replace(recipe, width=64, bottleneck=False), seed),
    }
    familiar = corpus.simulate(some(500), (seed, RANKED))
    note("ranking", rankings(model, rivals, familiar))
    note("second_view", measures.second_view(model, familiar))
    note("probe", measures.probe(model, familiar))
    note("decision", decisions(gate, some(500), seed))

    note("unseen_ranking", rankings(model, rivals, corpus.simulate(some(250), (seed, UNSEEN_RANKED), "unseen")))
    note("unseen_certificate", shifted(model, some(500), some(800), seed))
    note("closed_loop", {f"loss_{loss}": closed_loop(gate, some(100), seed, loss) for loss in (0.0, LOSS)})
    note("null_space", null_spaces(model, seed, max(4, some(invariance.PROBES))))

    ranked = found["ranking"]
    return {
        "coverage_error": abs(found["certificate"]["coverage"] - (1 - RISK)),
        "within_scene_auc": ranked["deployed"]["within_scene_auc"],
        "payload_bytes": found["decision"]["bytes"],
        "decision_ms": found["decision"]["median_ms"],
        "success_at_25": found["certificate"]["success_at_25"],
        "packing_auc_loss": ranked["float32"]["within_scene_auc"] - ranked["ten_bytes"]["within_scene_auc"],
        **found,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the scenes and training steps")
    parser.add_argument("--keep", type=Path, help="a folder to leave grasp.gate in")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        print(json.dumps(run(given.seed, given.scale, given.keep or Path(scratch))))


if __name__ == "__main__":
    main()
