"""The protocol of Zhu, Li and Tang (arXiv 2611.06653) for their three one-step scores, on any LeRobot dataset.

python benchmarks/contracts.py DATASET [--splits 100] [--every-joint] [--one-task]
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from contract_gateway.evaluation.one_step import METHODS, Mutation, OneStep, Transitions, vocabulary
from contract_gateway.progress import bars
from contract_gateway.recordings import dataset_info
from contract_gateway.recordings.dataset_info import ACTION, STATE
from contract_gateway.recordings.dataset_tables import Tables
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

FIRST_SEED = 33001
SAMPLES = (1200, 400, 400)  # transitions to fit, calibrate and test on, from 60, 20 and 20% of a task's episodes
FEWEST = 5  # episodes in a task
RATES = (0.01, 0.025, 0.05)  # of false positives
NOMINAL = 0.025
DRAWS = 20_000
FIGURES = (*(f"recall_at_{rate:g}" for rate in RATES), "localisation", "achieved_fpr", "offset_recall")


def read(path: Path, one_task: bool) -> dict[str, list[Episode]]:
    """By task, with the state's and the action's columns as they are stored."""
    root = dataset_info.find_root(path)
    info = dataset_info.read_info(root)
    if lacking := {STATE, ACTION} - set(info.features):
        raise Refusal(f"{root} has no {' or '.join(sorted(lacking))}.")
    tables, tasks = Tables(root, {key: info.features[key].width for key in (STATE, ACTION)}), defaultdict(list)
    for index, entry in dataset_info.read_entries(root, info).items():
        if entry.length > 1:
            states, actions = map(tables.vectors(index, entry).get, (STATE, ACTION))
            if not (np.isfinite(states).all() and np.isfinite(actions).all()):
                raise Refusal(f"Episode {index} of {root} has a value that is not finite.")
            tasks["all" if one_task else entry.task].append(Episode(states, actions))
    if small := [task for task, episodes in tasks.items() if len(episodes) < FEWEST]:
        print(f"Left out {len(small)} tasks with under {FEWEST} episodes.", file=sys.stderr)
    if len(small) == len(tasks):
        raise Refusal(f"No task in {root} has {FEWEST} episodes. If the dataset has, pass --one-task.")
    return {task: episodes for task, episodes in tasks.items() if task not in small}


def mutations(actions: Floats, every_joint: bool) -> tuple[list[Mutation], Mutation]:
    """The vocabulary and the stress test. As in the paper, the last column is the gripper and the 4th to 6th rotate."""
    last = actions.shape[1] - 1
    if last < 4:
        raise Refusal(f"The paper's faults need an action of at least 5 columns, and this has {last + 1}.")
    travel = 1.0 if np.abs(actions[:, last]).max() <= math.tau else 100.0
    stress = Mutation("offset", (0,), shift=0.05 if np.abs(actions[:, :last]).max() <= math.tau else 2.0)
    if every_joint:
        layout = Layout((*map(str, range(last)), "gripper"), 1.0, (1.0,) * (last + 1))
        return [each for each in vocabulary(layout, travel) if each.kind != "offset"], stress
    return [
        Mutation("scale", tuple(range(last)), 0.5),
        Mutation("swap", (0, 1)),
        Mutation("sign", (0,), -1.0),
        Mutation("units", tuple(range(3, min(6, last))), math.radians(1)),
        Mutation("gripper_polarity", (last,), -1.0, travel),
    ], stress


def matched(clean: Floats, faulty: Floats, rate: float) -> Floats:
    """(3, N) each faulty row's chance of an alarm, between the cutoffs whose clean rates enclose `rate`."""
    cutoffs, (whole, part) = np.sort(clean)[:, ::-1], divmod(rate * clean.shape[1], 1)
    below, above = (cutoffs[:, [min(int(whole) + more, clean.shape[1] - 1)]] for more in (0, 1))
    return (1 - part) * (faulty > below) + part * (faulty > above)


def run_task(episodes: list[Episode], faults: list[Mutation], stress: Mutation, seeds: Sequence[int]) -> Floats:
    """(episodes, figures, methods): repeats averaged within each episode and fault, then over faults. NaN: no row."""
    rows = Transitions.of(episodes)
    owners = np.repeat(np.arange(len(episodes)), [len(each.states) - 1 for each in episodes])
    sums = np.zeros((len(FIGURES), len(faults), len(episodes), len(METHODS)))
    counts = np.zeros(sums.shape)

    def add(figure: str, fault: int, picked: np.ndarray, values: Floats) -> None:
        np.add.at(sums[FIGURES.index(figure), fault], owners[picked], values.T)
        np.add.at(counts[FIGURES.index(figure), fault], owners[picked], 1)

    for seed in seeds:
        random = np.random.default_rng(seed)
        groups = np.split(random.permutation(len(episodes)), [round(share * len(episodes)) for share in (0.6, 0.8)])
        train, calibration, test = (
            random.permutation(np.flatnonzero(np.isin(owners, group)))[:size]
            for group, size in zip(groups, SAMPLES, strict=True)
        )
        model, tested = OneStep(rows.take(train), seed), rows.take(test)
        low, high = rows.actions[train].min(axis=0), rows.actions[train].max(axis=0)
        clean = model.scores(tested)
        threshold = np.quantile(model.scores(rows.take(calibration)), 1 - NOMINAL, axis=1, method="higher")
        add("achieved_fpr", 0, test, clean > threshold[:, None])
        for number, fault in enumerate([*faults, stress]):
            actions = fault.apply(tested.actions)
            valid = (actions != tested.actions).any(axis=1) & ((low <= actions) & (actions <= high)).all(axis=1)
            if not valid.any():
                continue
            faulty = tested.acting(actions).take(valid)
            if fault is stress:
                add("offset_recall", 0, test[valid], matched(clean, model.scores(faulty), NOMINAL))
                continue
            undone = model.undone(faulty, faults)
            add("localisation", number, test[valid], undone.argmin(axis=0) == number + 1)
            for figure, rate in zip(FIGURES, RATES, strict=False):
                add(figure, number, test[valid], matched(clean, undone[0], rate))
    return mean(np.where(counts > 0, sums / counts.clip(1), np.nan), 1).transpose(1, 0, 2)


def mean(values: Floats, axis: int) -> Floats:
    """Of those that are not NaN; NaN where all are."""
    return np.ma.masked_invalid(values).mean(axis=axis).filled(np.nan)


def bootstrap(recalls: list[Floats]) -> Floats:
    """(2, methods) a 95% interval, from tasks and then their (episodes, methods) drawn alike for every method."""
    random, recalls = np.random.default_rng(0), [each[np.isfinite(each[:, 0])] for each in recalls]
    recalls = [each for each in recalls if len(each)]
    picks = random.integers(len(recalls), size=(DRAWS, len(recalls)))
    drawn = np.empty((*picks.shape, len(METHODS)))
    for task, own in enumerate(recalls):
        shares = random.multinomial(len(own), np.full(len(own), 1 / len(own)), (picks == task).sum()) / len(own)
        drawn[picks == task] = shares @ own
    return np.quantile(drawn.mean(axis=1), [0.025, 0.975], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--splits", type=int, default=100, choices=range(1, 10_001), metavar="N", help="for each task")
    parser.add_argument("--every-joint", action="store_true", help="each fault on every joint and pair")
    parser.add_argument("--one-task", action="store_true", help="take all episodes as one task")
    arguments = parser.parse_args()
    tasks = read(arguments.dataset, arguments.one_task)
    faults, stress = mutations(np.vstack([e.actions for each in tasks.values() for e in each]), arguments.every_joint)
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.splits)
    with bars() as progress:
        results = [run_task(episodes, faults, stress, seeds) for episodes in progress.track(tasks.values())]
    table = mean(np.array([mean(each, 0) for each in results]), 0)
    interval = bootstrap([each[:, RATES.index(NOMINAL)] for each in results])
    print(f"{'':12}" + "".join(f"{figure:>17}" for figure in FIGURES))
    document: dict[str, object] = {"tasks": len(tasks), "episodes": sum(map(len, tasks.values()))}
    for method, column, ends in zip(METHODS, table.T, interval.T, strict=True):
        print(f"{method:12}" + "".join(f"{value:17.2%}" for value in column))
        figures = [None if math.isnan(value) else round(value, 4) for value in column.tolist()]
        document[method] = dict(zip(FIGURES, figures, strict=True)) | {"recall_interval": ends.round(4).tolist()}
    print(json.dumps(document))


if __name__ == "__main__":
    try:
        main()
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(2)
