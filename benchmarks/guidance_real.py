"""Guidance on recorded episodes: the filter against nearest neighbour, and the time of a check."""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from contract_gateway.recordings.dataset import Dataset
from safety_gate import Episode, Layout
from safety_gate.guidance.belief import Belief, Filter
from safety_gate.guidance.fitting import fit_guidance
from safety_gate.guidance.graph import STRIDE
from safety_gate.guidance.guide import Guide
from safety_gate.guidance.network import Rows
from safety_gate.guidance.rehearsal import follow
from safety_gate.layout import Floats, guess_degree

FOLDS = 4
JUMP = 0.05  # of the task: progress that falls by more between two checks has jumped backward
AHEAD = 0.5  # seconds


class Nearest(Filter):
    """The baseline, with no head and no memory: the demonstrated frame nearest to the joints."""

    def check(self, belief: Belief | None, window: Floats) -> Belief:
        graph = self.graph
        frame = np.square((graph.states - window[-1]) * self.head.weights).sum(axis=1).argmin()
        node = np.searchsorted(graph.spans[:, 1], [frame], "right") - 1
        return Belief(graph.forward[node], np.ones(1), float(self.head.misfits(window)[node[0]]), 0.0)

    def mode(self, belief: Belief) -> tuple[Rows, Floats]:
        return belief.nodes, belief.mass


def demonstrations(path: Path) -> tuple[Layout, list[Episode]]:
    dataset = Dataset(path)
    schema, episodes = dataset.schema, [dataset.episode(index) for index in dataset.indices]
    return Layout(schema.joints, schema.rate, guess_degree(schema.joints, episodes[0].states)), episodes


def retrieval(path: Path) -> dict[str, object]:
    """Each episode is followed on a graph of the other folds. Both predictions start from the measured pose."""
    layout, episodes = demonstrations(path)
    stride, ahead, arm = layout.steps(STRIDE), layout.steps(AHEAD), ~layout.grippers
    jumps, errors, changes = defaultdict(int), defaultdict(list), []
    for fold in range(FOLDS):
        arrays = fit_guidance(layout, [each for at, each in enumerate(episodes) if at % FOLDS != fold])
        guide, theirs = Guide(layout, arrays), Guide(layout, arrays).tracker
        theirs.filter = Nearest(theirs.filter.graph, theirs.filter.head)
        for episode in episodes[fold::FOLDS]:
            states, actions = episode.states / layout.degree, episode.actions / layout.degree
            futures = [states[at + 1 : at + 1 + ahead] - states[at] for at in range(0, len(states) - ahead, stride)]
            errors["standing_still"] += [np.linalg.norm(future[:, arm], axis=1).mean() for future in futures]
            moments = follow(layout, guide.tracker, states, actions, None)
            for at in range(0, len(states), stride):
                chunk = episode.actions[at : at + ahead]
                changes.append(np.abs((guide.steer(moments[at], chunk).chunk - chunk) / layout.degree).max())
            for name, tracker in {"filter": guide.tracker, "nearest": theirs}.items():
                segments = [tracker.read(each) for each in follow(layout, tracker, states, actions, None)[::stride]]
                jumps[name] += int((np.diff([segment.progress for segment in segments]) < -JUMP).sum())
                for segment, future in zip(segments, futures, strict=False):
                    miss = segment.states[1 : 1 + ahead] - segment.states[0] - future
                    errors[name].append(np.linalg.norm(miss[:, arm], axis=1).mean())
    return {
        "episodes": len(episodes),
        "checks": len(changes),
        "good_chunks_changed_by_over": {size: round(np.mean(np.array(changes) > size), 3) for size in (0, 2, 10)},
        "backward_jumps": jumps,
        "half_second_error": {name: round(float(np.mean(each)), 2) for name, each in errors.items()},
    }


def check_ms(layout: Layout, episodes: list[Episode], frames: int) -> dict[str, float]:
    """CPU time of a filter update and a blend together, outside the basin, on a graph of jittered copies."""
    random, copies = np.random.default_rng(0), []
    while sum(len(each.states) for each in copies) < frames:
        episode, shift = episodes[len(copies) % len(episodes)], random.normal(0, 0.5, len(layout.joints))
        copies.append(Episode(episode.states + shift, episode.actions + shift))
    started = time.process_time()
    arrays = fit_guidance(layout, copies)
    fitting, guide, times = time.process_time() - started, Guide(layout, arrays), []
    for episode in episodes[:10]:
        moment, states, actions = None, episode.states + 8, episode.actions + 8
        for at, state in enumerate(states):
            started = time.process_time()
            moment = guide.tracker.observe(moment, state, actions[max(at - 1, 0)])
            if moment.age == 0 and guide.steer(moment, actions[at : at + 50]).weight:
                times.append(1e3 * (time.process_time() - started))
    median, worst = np.quantile(times, [0.5, 0.99]).round(3).tolist()
    return {"median": median, "p99": worst, "fit_seconds": round(fitting, 1)}
