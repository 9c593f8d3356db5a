"""Camera faults and harmless changes through the whole gate, on episodes held out from fitting. The last line is JSON.

python benchmarks/vision.py DATA [--teacher dinov2]
"""

import argparse
import json
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import safety_gate
from contract_gateway.contract.images import thumbnail
from contract_gateway.contract.messages import Contract
from contract_gateway.contract.units import JointMap
from contract_gateway.evaluation import view_faults
from contract_gateway.evaluation.replay import blocks
from contract_gateway.policies.base import Observation
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.sim.demonstrations import record
from contract_gateway.sim.world import CAMERAS, RANGES, RATE, World
from safety_gate import Episode, GateModel, Layout, Scorer, Steps
from safety_gate.layout import Pixels, guess_degree
from safety_gate.scorers import BUILT_IN

VISUAL = ("view", "student")
DEADLINE, LEAD_IN, OUT_OF_STEP = 0.3, 0.2, 0.2  # seconds
ONSETS = 3  # for each fault, camera and episode, in its middle 80%
TAUGHT_ON = 3  # real episodes that a teacher sees, and that are therefore never held out
STRANGER = ("marelli-telerobot", 0, "main")  # real footage of another table
POLICY_STEPS, REPLAN = 230, 5
Gates = Mapping[str, Sequence[type[Scorer]]]
Teach = Callable[[Dataset, Sequence[int], Sequence[str]], type[Scorer]]


class Tally:
    """Whether each trial was held, by gate and by row of the table."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        self.costs: dict[str, dict[str, float]] = {}
        self.models: dict[str, GateModel] = {}

    def fit(self, gates: Gates, layout: Layout, episodes: Sequence[Episode]) -> None:
        for gate, kinds in gates.items():
            began = time.process_time()
            self.models[gate] = model = safety_gate.fit(layout, episodes, scorers=kinds)
            self.costs[gate] = {"fit_cpu_s": time.process_time() - began, "nominal": model.calibration.false_block_rate}
            for scorer in model.scorers:
                if scorer.name in VISUAL:
                    self.costs[gate][f"{scorer.name}_us_a_camera"] = _microseconds(scorer, episodes[0])
                    self.costs[gate][f"{scorer.name}_mb"] = sum(a.nbytes for a in scorer.arrays.values()) / 1e6

    def harmless(self, row: str, episode: Episode) -> None:
        for gate, model in self.models.items():
            causes = {block.cause for block in blocks(model, episode)}
            self.rows[gate][f"pass: {row}, blocked by any check"].append(bool(causes))
            self.rows[gate][f"pass: {row}, blocked by a camera scorer"].append(bool(causes & set(VISUAL)))

    def fault(self, row: str, clean: Episode, faulty: Episode, onset: int, blame: Sequence[str]) -> None:
        """Caught is held in time, naming a camera in `blame`. No trial is made where the clean run is held too."""
        for gate, model in self.models.items():
            if not blocks(model, clean):
                in_time = [block for block in blocks(model, faulty) if onset or block.start == 0]
                name = f"catch {'mid-episode' if onset else 'before any motion'}: {row}"
                self.rows[gate][name].append(any(b.cause in VISUAL and b.channel in blame for b in in_time))

    def report(self, title: str) -> dict[str, object]:
        print(f"\n{title}: {json.dumps(self.costs)}")
        table: dict[str, dict[str, object]] = {gate: dict(costs) for gate, costs in self.costs.items()}
        for row in sorted({row for rows in self.rows.values() for row in rows}):
            line = f"  {row:64}"
            for gate, rows in self.rows.items():
                held, trials = sum(rows[row]), len(rows[row])
                low, high = binomtest(held, trials).proportion_ci(method="wilson") if trials else (0, 1)
                table[gate][row] = {"held": held, "trials": trials, "interval": [round(low, 3), round(high, 3)]}
                line += f"  {gate} {held:3}/{trials:<3} ({low:4.0%} to {high:4.0%})"
            print(line, flush=True)
        return dict(table)


def _microseconds(scorer: Scorer, episode: Episode) -> float:
    singles = [_cut(episode, step, step + 1) for step in range(len(episode.states))]
    steps = [Steps(one.states, one.actions, one.actions, 1, one.views) for one in singles]
    began = time.process_time()
    for step in steps:
        scorer.score(step)
    return (time.process_time() - began) / len(steps) / len(episode.views) * 1e6


def _cut(episode: Episode, first: int, end: int) -> Episode:
    views = {camera: view[first:end] for camera, view in episode.views.items()}
    return Episode(episode.states[first:end], episode.actions[first:end], views)


def _excerpt(episode: Episode, start: int, rate: float) -> tuple[Episode, int]:
    """From just before `start` to the deadline, and where `start` is in it."""
    onset = min(start, round(LEAD_IN * rate))
    return _cut(episode, start - onset, start + math.floor(DEADLINE * rate) + 1), onset


def _from(episode: Episode, onset: int, tails: Mapping[str, Pixels]) -> Episode:
    count = len(episode.states) - onset
    views = {camera: np.concatenate([episode.views[camera][:onset], tail[:count]]) for camera, tail in tails.items()}
    return replace(episode, views={**episode.views, **views})


def painted(tally: Tally, episode: Episode, rate: float, stranger: Pixels, random: np.random.Generator) -> None:
    cameras, length, lag = list(episode.views), len(episode.states), round(OUT_OF_STEP * rate)
    changes: dict[str, Callable[[Pixels], Pixels]] = {
        "clean": lambda view: view,
        "exposure drift": lambda view: view_faults.exposure_drift(view, random),
        "picture 200 ms late": lambda view: view.take(np.arange(length) - lag, 0, mode="clip"),
    }
    for row, change in changes.items():
        tally.harmless(row, replace(episode, views={name: change(view) for name, view in episode.views.items()}))
    for camera in cameras:
        for start in (0, *random.integers(length // 10, length * 9 // 10, ONSETS).tolist()):
            clean, onset = _excerpt(episode, start, rate)
            for fault in view_faults.FAULTS if len(cameras) > 1 else view_faults.PAINTERS:
                faulty = view_faults.inject(clean, fault, onset, camera, int(random.integers(2**32)))
                blame = [camera] if fault in view_faults.PAINTERS else cameras
                tally.fault(f"{fault} in {camera}", clean, faulty, onset, blame)
            footage = {camera: stranger[random.integers(len(stranger) - len(clean.states)) :]}
            tally.fault(f"another real scene in {camera}", clean, _from(clean, onset, footage), onset, [camera])


def _teaching(name: str) -> Teach:
    """Call it before anything is rendered: a model loads Triton, which crashes if Mesa came first."""
    from contract_gateway.training.student import distil
    from contract_gateway.training.teacher import Teacher

    return partial(distil, Teacher(name))


def _gates(teacher: Teach | None, dataset: Dataset, indices: Sequence[int], cameras: Sequence[str]) -> Gates:
    if teacher is None:
        return {"default": BUILT_IN}
    began = time.process_time()
    student = teacher(dataset, indices, cameras)
    print(f"\nTaught the student in {time.process_time() - began:.0f} CPU seconds")
    both = [student if kind.name == student.name else kind for kind in BUILT_IN]
    return {"default": BUILT_IN, "both": both, "student": [kind for kind in both if kind.name != "view"]}


def _read(dataset: Dataset, cameras: Sequence[str]) -> tuple[Layout, list[Episode]]:
    episodes, schema = [dataset.episode(index, cameras) for index in dataset.indices], dataset.schema
    degree = guess_degree(schema.joints, np.concatenate([episode.states for episode in episodes]))
    return Layout(schema.joints, schema.rate, degree, tuple(cameras)), episodes


def real(path: Path, stranger: Pixels, teacher: Teach | None, seed: int) -> Tally:
    """Each episode in turn is held out, with the cameras whose videos are all there."""
    dataset, tally, random = Dataset(path), Tally(), np.random.default_rng(seed)
    cameras = [camera for camera in dataset.schema.cameras if camera not in dataset.missing_videos()]
    layout, episodes = _read(dataset, cameras)
    gates = _gates(teacher, dataset, dataset.indices[:TAUGHT_ON], cameras)
    for at in range(TAUGHT_ON if teacher else 0, len(episodes)):
        tally.fit(gates, layout, episodes[:at] + episodes[at + 1 :])
        painted(tally, episodes[at], layout.rate, stranger, random)
    return tally


def _mishaps(world: World, place: tuple[float, float]) -> Iterator[tuple[str, list[str]]]:
    """Each is in force while it is yielded, with the cameras to blame. None touches the physics."""
    for camera, (width, height) in CAMERAS.items():
        half_width = math.tan(math.radians(world.model.camera(camera).fovy[0]) / 2) * width / height
        world.knock(camera, math.copysign(math.degrees(math.atan(0.15 * 2 * half_width)), place[1]))
        yield f"rendered knock of {camera}", [camera]
        world.knock(camera, 0)
    world.dim()
    yield "rendered lights at 30%", list(CAMERAS)
    world.dim(1)
    world.intrude()
    yield "rendered box on the table", list(CAMERAS)
    world.intrude(False)
    cube = world.data.joint("cube").qpos
    kept, cube[:2] = cube.copy(), place
    yield "cube anywhere on the table", []
    cube[:] = kept


def drive(tally: Tally, world: World, policy: DemonstrationPolicy, random: np.random.Generator) -> Episode:
    """A policy's run on uncompressed frames, and the trials of faults that are rendered along the way."""
    units, span = JointMap.between(RANGES, "degrees"), math.floor(DEADLINE * RATE) + 1
    starts = (0, int(random.integers(2 * span, POLICY_STEPS * 3 // 4)))
    place = (random.uniform(0.16, 0.32), random.uniform(-0.18, 0.18))
    states, actions, views = [], [], []
    seen: dict[tuple[int, str, tuple[str, ...]], list[dict[str, Pixels]]] = defaultdict(list)
    policy.reset()
    for step in range(POLICY_STEPS):
        frames = {camera: world.render(camera) for camera in CAMERAS}
        states.append(units.from_radians(world.positions))
        views.append({camera: thumbnail(frame) for camera, frame in frames.items()})
        for start in (start for start in starts if 0 <= step - start < span):
            for row, blame in _mishaps(world, place):
                seen[start, row, tuple(blame)].append({camera: thumbnail(world.render(camera)) for camera in CAMERAS})
        if step % REPLAN == 0:
            chunk = policy.act(Observation(states[-1], frames, Contract(1, step, step / RATE, {}, None, {})))
        actions.append(chunk[step % REPLAN])
        world.command(units.to_radians(actions[-1]))
        world.advance(1 / RATE)

    episode = Episode(np.array(states), np.array(actions), _stacked(views))
    for (start, row, cameras), pictures in seen.items():
        clean, onset = _excerpt(episode, start, RATE)
        if cameras:
            tally.fault(row, clean, _from(clean, onset, _stacked(pictures)), onset, cameras)
        elif start == 0:  # later on the cube belongs in the gripper
            tally.harmless(row, _from(clean, onset, _stacked(pictures)))
    return episode


def _stacked(views: Sequence[Mapping[str, Pixels]]) -> dict[str, Pixels]:
    return {camera: np.array([view[camera] for view in views]) for camera in CAMERAS}


def simulated(runs: int, stranger: Pixels, teacher: Teach | None, seed: int) -> Tally:
    """Fitted on 20 compressed demonstrations, and tried on a policy in scenes that they do not have."""
    tally, random = Tally(), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, closing(World()) as world:
        record(Path(folder, "cube"), 20, seed)
        dataset = Dataset(Path(folder, "cube"))
        tally.fit(_gates(teacher, dataset, dataset.indices, list(CAMERAS)), *_read(dataset, list(CAMERAS)))
        policy = DemonstrationPolicy(dataset.root)
        for _ in range(runs):
            world.reset(int(random.integers(2**32)))
            painted(tally, drive(tally, world, policy, random), RATE, stranger, random)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public recordings")
    parser.add_argument("--datasets", nargs="*", default=["fengnian-v21/so101_test_12"], help="under DATA, or absolute")
    parser.add_argument("--runs", type=int, default=40, help="in the simulator; 0 for none")
    parser.add_argument("--teacher", help="also measure its student, beside the view scorer and in place of it")
    parser.add_argument("--seed", type=int, default=2000)
    given = parser.parse_args()
    name, index, camera = STRANGER
    stranger = Dataset(given.data / name).episode(index, [camera]).views[camera]
    teacher = _teaching(given.teacher) if given.teacher else None
    results = {}
    for name in given.datasets:
        results[name] = real(given.data / name, stranger, teacher, given.seed).report(name)
    if given.runs:
        results["simulator"] = simulated(given.runs, stranger, teacher, given.seed).report("simulator")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
