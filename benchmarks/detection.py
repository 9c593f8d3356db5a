"""False blocks and faults held in time, on held-out real episodes replayed through the whole gate.

python benchmarks/detection.py DATA [DATASET...]
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from contract_gateway.evaluation.action_faults import inject, onset
from contract_gateway.evaluation.replay import replay
from contract_gateway.recordings.dataset import Dataset
from safety_gate.fitting import fit
from safety_gate.layout import Floats, Layout, Mask, guess_degree
from safety_gate.steps import Episode

DATASETS = {
    "development": ["robby-chess/v1", "fengnian-v21/first-test-3", "marelli-telerobot"],
    "hold_out": ["robby-chess/v5", "fengnian-v21/so101_test_12"],
}
FOLDS = 4
GROSS = 30.0  # degrees or percent
GRACE = 3  # steps
MOTION = 10.0  # degrees of command that count as commanded motion
PATIENCE = 0.5  # seconds from then
STRAY_SPEEDS = (15.0, 30.0, 60.0)  # degrees a second
STRAY_REACH = 45.0  # degrees

Detector = Callable[[Episode], Iterable[bool]]  # whether each step is held
Tally = dict[tuple[str, str, str], list[bool]]  # outcomes by detector, measure and joint


def detectors(layout: Layout, fitted: list[Episode]) -> tuple[dict[str, Detector], float]:
    """The gate and the baseline, and the gate's nominal false block rate."""
    model = fit(layout, fitted)
    limit = 1.3 * np.max([np.abs(each.actions - each.states).max(axis=0) for each in fitted], axis=0)
    return {
        "gate": lambda episode: (decision.outcome == "hold" for _, decision in replay(model, episode)),
        "baseline": lambda episode: (np.abs(episode.actions - episode.states) > limit).any(axis=1),
    }, model.calibration.false_block_rate


def faults(layout: Layout) -> Iterator[tuple[str, str, str]]:
    """The measure, the fault, and the joints that it strikes (none for the fault's usual ones)."""
    for name in ("halved", "units", "gripper"):
        yield "gross", name, ""
    for pair in combinations(layout.joints, 2):
        yield "gross", "swap", ",".join(pair)
    for joint, gripper in zip(layout.joints, layout.grippers, strict=True):
        yield from (("gross", name, joint) for name in ("halved", "negated", "units"))
        yield from ((name, name, joint) for name in ("stuck", "reversed-joint"))
        if not gripper:
            yield "drift", "drift", joint


def strays(layout: Layout, episode: Episode, seed: int) -> Iterator[tuple[str, Episode, int]]:
    """Smooth offsets of state and action alike, wherever they lead: the measure, the episode, its deadline."""
    random, arm = np.random.default_rng(seed), np.flatnonzero(~layout.grippers)
    seconds = (np.arange(len(episode.states)) - onset(episode)) / layout.rate
    for joints in (*arm[:, None], *(random.permutation(arm)[:count] for count in (2, 3, len(arm)))):
        way = np.zeros(len(layout.joints))
        way[joints] = random.choice([-1, 1], len(joints))
        size = (seconds * random.choice(STRAY_SPEEDS)).clip(0, STRAY_REACH)
        offset = np.outer(size, way * layout.degree)
        if (due := first(size >= GROSS, 0)) is not None and due + GRACE < len(size):
            faulty = replace(episode, states=episode.states + offset, actions=episode.actions + offset)
            yield "stray_one" if len(joints) == 1 else "stray_several", faulty, due + GRACE


def first(steps: Mask, start: int) -> int | None:
    found = np.flatnonzero(steps[start:])
    return start + int(found[0]) if len(found) else None


def deadline(measure: str, layout: Layout, clean: Episode, faulty: Episode, poses: Floats) -> int | None:
    """The last step at which a hold is in time, or None if the fault never comes to matter in this episode."""
    start, degree = onset(clean), np.array(layout.degree)
    grace = GRACE
    if measure == "gross":
        due = first((np.abs(faulty.actions - clean.actions) >= GROSS * degree).any(axis=1), start)
    elif measure == "drift":
        arm = ~layout.grippers
        shown = (poses / degree)[:, arm].T.copy()
        commands = enumerate((faulty.actions / degree)[start:, arm], start)
        due = next((step for step, row in commands if np.abs(shown - row[:, None]).max(axis=0).min() >= GROSS), None)
    else:
        # The recorded joint must move too: a gripper on an object or a joint at its stop is no fault.
        grace = layout.steps(PATIENCE)
        later = np.minimum(np.arange(len(clean.states)) + grace, len(clean.states) - 1)
        commanded = np.abs(clean.actions - clean.actions[start]) >= MOTION * degree
        differs = np.abs(faulty.states - clean.states)[later] >= MOTION / 2 * degree
        due = first((commanded & differs).any(axis=1), start)
    return None if due is None or due + grace >= len(clean.states) else due + grace


def first_block(held: Iterable[bool], start: int, clean: Mask) -> float:
    """The step at which the fault's first block begins. One that the clean episode has too is not the fault's."""
    before = False
    for step, now in enumerate(held):
        if now and not before and step >= start and not clean[step]:
            return step
        before = now
    return math.inf


def try_episode(
    layout: Layout, judges: dict[str, Detector], episode: Episode, poses: Floats, seed: int, tally: Tally
) -> None:
    clean = {name: np.fromiter(judge(episode), bool) for name, judge in judges.items()}
    lagging = replace(episode, states=np.concatenate([episode.states[:1], episode.states[:-1]]))
    for name, judge in judges.items():
        tally[name, "clean_blocked", ""].append(bool(clean[name].any()))
        tally[name, "lagging_blocked", ""].append(any(judge(lagging)))
    trials = [(measure, "", "", faulty, last) for measure, faulty, last in strays(layout, episode, seed)]
    for measure, fault, joints in faults(layout):
        faulty = inject(f"{fault}:{joints}", layout, episode)
        if (last := deadline(measure, layout, episode, faulty, poses)) is not None:
            trials.append((measure, fault, joints, faulty, last))
    for measure, fault, joints, faulty, last in trials:
        for name, judge in judges.items():
            began = first_block(judge(faulty), onset(episode), clean[name])
            tally[name, f"{measure}_ever", ""].append(began < math.inf)
            already = began > last and [*islice(judge(faulty), last + 1)][-1]
            tally[name, f"{measure}_under_a_false_block", ""].append(bool(already))
            for part in ("", *filter(None, joints.split(",")), *([f"as {fault}"] if measure == "gross" else [])):
                tally[name, f"{measure}_in_time", part].append(began <= last)


def load(path: Path) -> tuple[Layout, list[Episode]]:
    dataset = Dataset(path)
    episodes = [dataset.episode(index) for index in dataset.indices]
    joints = dataset.schema.joints
    degree = guess_degree(joints, np.vstack([each.states for each in episodes]))
    return Layout(joints, dataset.schema.rate, degree), episodes


def run(path: Path) -> tuple[Tally, float]:
    """The outcomes over all folds, and the mean nominal rate."""
    layout, episodes = load(path)
    tally: Tally = defaultdict(list)
    rates = []
    for fold in range(min(FOLDS, len(episodes))):
        fitted = [episode for at, episode in enumerate(episodes) if at % FOLDS != fold]
        judges, rate = detectors(layout, fitted)
        poses = np.vstack([episode.actions for episode in fitted])
        for number in range(fold, len(episodes), FOLDS):
            try_episode(layout, judges, episodes[number], poses, number, tally)
            rates.append(rate)
    return tally, float(np.mean(rates))


def share(outcomes: list[bool]) -> dict[str, object]:
    """The count and its 95% Wilson interval."""
    hits, count, z = sum(outcomes), len(outcomes), 1.96
    centre, half = hits + z * z / 2, z * math.sqrt(hits * (count - hits) / count + z * z / 4)
    interval = [round(abs(centre + sign * half) / (count + z * z), 3) for sign in (-1, 1)]
    return {"count": hits, "of": count, "share": round(hits / count, 3), "interval": interval}


def report(title: str, tally: Tally) -> dict[str, object]:
    """Print a table, and return its figures by detector and measure."""
    print(f"\n{title:48}{'gate':30}baseline")
    figures: dict[str, dict[str, object]] = defaultdict(dict)
    for measure, part in sorted({key[1:] for key in tally}):
        label, cells = f"{measure} {part}".strip(), ""
        for name in ("gate", "baseline"):
            figures[name][label] = cell = share(tally[name, measure, part])
            cells += f"{cell['count']}/{cell['of']} {cell['interval']}".ljust(30)
        print(f"{label:48}{cells}".rstrip(), flush=True)
    return dict(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recordings")
    parser.add_argument("datasets", nargs="*", help="LeRobot datasets within it (default: those in the docs)")
    arguments = parser.parse_args()
    results = {}
    for group, names in ({"given": arguments.datasets} if arguments.datasets else DATASETS).items():
        pooled: Tally = defaultdict(list)
        for name in names:
            tally, rate = run(arguments.data / name)
            results[name] = {"nominal_rate": round(rate, 3), **report(f"{name} (nominal {rate:.1%})", tally)}
            for key, outcomes in tally.items():
                pooled[key] += outcomes
        results[group] = report(f"{group}, pooled", pooled)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
