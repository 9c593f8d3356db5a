"""What `diagnose` finds and names on held-out real episodes, beside the published one-step scores.

python benchmarks/diagnosis.py DATA [DATASET...]
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from detection import DATASETS, FOLDS, GROSS, MOTION, load, share

from contract_gateway.evaluation.action_faults import DELAY, inject, onset
from contract_gateway.evaluation.baseline_diagnosis import Baseline
from contract_gateway.evaluation.one_step import METHODS, Transitions
from safety_gate.calibration import DEFAULT_RATE
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.diagnosis.servo import shifted
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

SHORTEST = 4.0  # seconds; a shorter episode is tried clean, but with no fault
PER_STEP_RATE = 0.025
COLUMNS = ("history", *METHODS)
Tally = dict[tuple[str, str], list[bool]]  # outcomes by measure and method
Trial = tuple[str, str, tuple[str, ...], Episode]  # the measure, the right kind and joints, and the faulty episode


def trials(layout: Layout, clean: Episode, start: int) -> Iterator[Trial]:
    """Each fault that comes to matter in this episode."""
    every, arm = layout.joints, tuple(np.array(layout.joints)[~layout.grippers].tolist())
    grippers = tuple(joint for joint in every if joint not in arm)
    faults = [("gross", "halved", "scale", every), ("gross", "units", "units", arm)]
    faults += [("gross", "gripper", "gripper_polarity", grippers)] * bool(grippers)
    faults += [("gross", "swap", "swap", pair) for pair in combinations(every, 2)]
    faults += [
        (kind, name, kind, every) for name, kind in (("delay",) * 2, ("hold",) * 2, ("reversed-chunks", "reversed"))
    ]
    for joint in every:
        named = (("halved", "scale"), ("negated", "sign"), ("units", "units"))
        faults += [*(("gross", name, kind, (joint,)) for name, kind in named), ("stuck", "stuck", "stuck", (joint,))]
    for measure, name, kind, joints in faults:
        faulty = inject(f"{name}:{','.join(joints)}", layout, clean, start)
        size = np.abs(faulty.actions - clean.actions) + np.abs(faulty.states - clean.states)
        if (size / layout.degree).max() >= {"gross": GROSS, "stuck": MOTION}.get(measure, 1.0):
            yield measure, kind, joints, faulty
            if measure == "delay":  # as it happens on an arm: the commands are as they were, and the motion is late
                late = np.vstack([clean.states[:start], shifted(clean.states, DELAY)[start:]])
                yield "late_arm", kind, joints, replace(clean, states=late)
    for joint in every:
        offset = inject(f"offset:{joint}", layout, clean, start).actions - clean.actions
        for way in (1, -1):
            yield "offset", "offset", (joint,), replace(clean, actions=clean.actions + way * offset)


def per_step(baseline: Baseline, cutoffs: Floats, clean: Episode, faulty: Episode) -> np.ndarray:
    """(3, N) the alarms on the rows whose action the fault changes."""
    changed = (faulty.actions != clean.actions).any(axis=1)[:-1]
    return baseline.model.scores(Transitions.of([faulty]))[:, changed] > cutoffs[:, None]


def run(path: Path) -> Tally:
    layout, episodes = load(path)
    tally: Tally = defaultdict(list)
    for fold in range(min(FOLDS, len(episodes))):
        fitted, tested = [episode for at, episode in enumerate(episodes) if at % FOLDS != fold], episodes[fold::FOLDS]
        rate = max(DEFAULT_RATE, 1 / (len(fitted) + 1))
        ours, baseline = Diagnoser(layout, Diagnoser.fit(layout, fitted, rate)), Baseline(layout, fitted, rate)
        cutoffs = np.quantile(baseline.model.scores(Transitions.of(tested)), 1 - PER_STEP_RATE, axis=1)
        for clean in tested:
            for method, found in {"history": ours.diagnose(clean), **baseline.diagnose(clean)}.items():
                tally["clean flagged", method].append(found is not None)
            if len(clean.states) < SHORTEST * layout.rate:
                continue
            for measure, kind, joints, faulty in trials(layout, clean, onset(clean)):
                for method, found in {"history": ours.diagnose(faulty), **baseline.diagnose(faulty)}.items():
                    tally[f"{measure} flagged", method].append(found is not None)
                    tally[f"{measure} named", method].append(
                        bool(found) and (found.kind, found.joints) == (kind, joints)
                    )
                for method, alarms in zip(METHODS, per_step(baseline, cutoffs, clean, faulty), strict=True):
                    tally[f"per step: {measure}", method] += alarms.tolist()
            for measure, kind, joints, faulty in trials(layout, clean, 0):
                found = ours.diagnose(faulty)
                right = bool(found) and (found.kind, found.joints) == (kind, joints)
                tally[f"from the start: {measure} named", "history"].append(right)
    return tally


def report(title: str, tally: Tally) -> dict[str, object]:
    print(f"\n{title:36}" + "".join(f"{method:22}" for method in COLUMNS).rstrip())
    figures = {}
    for measure in sorted({measure for (measure, _), outcomes in tally.items() if outcomes}):
        row = figures[measure] = {each: share(tally[measure, each]) for each in COLUMNS if tally.get((measure, each))}
        cells = ("{share:.1%} of {of}".format(**row[each]) if each in row else "" for each in COLUMNS)
        print(f"{measure:36}" + "".join(f"{cell:22}" for cell in cells).rstrip(), flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of recordings")
    parser.add_argument("datasets", nargs="*", help="LeRobot datasets within it (default: those in the docs)")
    arguments = parser.parse_args()
    results = {}
    for group, names in ({"given": arguments.datasets} if arguments.datasets else DATASETS).items():
        pooled: Tally = defaultdict(list)
        for name in names:
            tally = run(arguments.data / name)
            results[name] = report(name, tally)
            for key, outcomes in tally.items():
                pooled[key] += outcomes
        results[group] = report(f"{group}, pooled", pooled)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
