"""Demonstrations in, the arrays of a `Guide` out."""

from collections.abc import Sequence

import numpy as np

from safety_gate.errors import Refusal
from safety_gate.guidance import slip
from safety_gate.guidance.basins import COVERED, Basins
from safety_gate.guidance.correction import Corrector
from safety_gate.guidance.graph import Graph
from safety_gate.guidance.head import fit_head
from safety_gate.guidance.rehearsal import Run, held_out, rehearse
from safety_gate.guidance.tracker import SEGMENT, Tracker, lasting_slip
from safety_gate.guidance.weight import fit_weight
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays
from safety_gate.steps import Episode
from safety_gate.world_model import hand_guided

FEWEST = 8  # demonstrations: a quarter are held out, and that must be two
MOST_HELD_OUT = 16
MOST_FRAMES = 1_000_000  # their arrays take a third of what a gate file may


def fit_guidance(layout: Layout, episodes: Sequence[Episode], tasks: Sequence[str] = ()) -> Arrays:
    """`tasks` names each episode's task; by default they share one. The same input gives the same arrays."""
    tasks = list(tasks or [""] * len(episodes))
    usable = [at for at, episode in enumerate(episodes) if len(episode.states) > layout.steps(SEGMENT)]
    episodes, tasks = [episodes[at] for at in usable], [tasks[at] for at in usable]
    _check(layout, episodes)
    random, whole = np.random.default_rng(0), Graph.of(layout, episodes, tasks)

    # Basins and the weight come from demonstrations that neither the graph nor the head has seen.
    count = min(len(episodes) // 4, MOST_HELD_OUT)
    picks = np.argsort(tasks, kind="stable")[((np.arange(count) + 0.5) * len(episodes) / count).astype(int)].tolist()
    rest = sorted(set(range(len(episodes))) - set(picks))
    graph = Graph.of(layout, [episodes[at] for at in rest], [tasks[at] for at in rest])
    head, servos = fit_head(layout, graph, random), slip.fit_servos(layout, graph)
    tracker = Tracker(layout, graph, head, servos)
    runs = held_out(layout, tracker, whole, picks)
    radius = _radius(layout, tracker, Basins.of(layout, graph, 1.0), runs)
    slack = _slack(layout, runs) + (np.inf if hand_guided(episodes) else 0)  # such data shows no servo at work
    corrector = Corrector(layout, Basins.of(layout, graph, radius), slack)
    lessons = list(rehearse(layout, tracker, corrector, runs, random))
    if not lessons:
        raise Refusal("These demonstrations have too little in common to steer toward. Leave out --guidance.")

    parts = {
        "graph": vars(whole),
        "head": head.arrays,
        "basins": vars(Basins.of(layout, whole, radius)),
        "weight": fit_weight(lessons, random).arrays,
    }
    arrays = {f"{part}/{name}": array for part, each in parts.items() for name, array in each.items()}
    return arrays | {"servos": servos, "slack": slack}


def _check(layout: Layout, episodes: Sequence[Episode]) -> None:
    if len(episodes) < FEWEST:
        raise Refusal(
            f"Guidance needs {FEWEST} demonstrations longer than {SEGMENT:g} s, and there are {len(episodes)}. "
            "Record more, or leave out --guidance."
        )
    if (frames := sum(len(episode.states) for episode in episodes)) > MOST_FRAMES:
        raise Refusal(f"Guidance takes at most {MOST_FRAMES} frames, not {frames}. Choose fewer with --episodes.")
    if layout.grippers.all():
        raise Refusal("Guidance never steers a gripper, and this data has no other joint. Leave out --guidance.")


def _radius(layout: Layout, tracker: Tracker, basins: Basins, runs: Sequence[Run]) -> float:
    radii = []
    for moment in (moment for run in runs for moment in run.moments[::3]):
        segment = tracker.read(moment)
        along = basins.along(segment.nodes[:1], (moment.poses[-1] - segment.states[:1])[:, ~layout.grippers])
        radii.append((np.abs(along) / basins.widths[segment.nodes[0]]).max())
    return max(float(np.quantile(radii, COVERED)), 1.0)


def _slack(layout: Layout, runs: Sequence[Run]) -> Floats:
    slips = np.abs([lasting_slip(moment)[~layout.grippers] for run in runs for moment in run.moments])
    slack: Floats = np.maximum(slips.max(axis=0), slip.NARROWEST)
    return slack
