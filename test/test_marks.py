"""Which episodes of a recording are marked, and what `fit` and `inspect` make of them."""

import json
import shutil

import pytest
from checkpoints import write_demonstrations
from live import cli
from msgspec.structs import replace

from contract_gateway.fitting import fit_gate
from contract_gateway.lerobot_plugin.evidence import Frame, marked_episodes, marks_of, path_of, write_frames
from contract_gateway.recordings.dataset import Dataset
from safety_gate.decision import Cause

FROZEN = Cause("frozen", "sensor", "unknown", "top camera frozen.", "top")
LATE = Cause("gate_late", "gate", "unknown", "the gate did not run.")


def frames(times, states=None, actions=None):
    rows = zip(times, states or [[0.0]] * len(times), actions or [[0.0]] * len(times), strict=True)
    return [
        Frame(n, time, {}, state, action, action, "execute", None, None) for n, (time, state, action) in enumerate(rows)
    ]


def changed(steps, start, end, **fields):
    return [replace(step, **fields) if start <= row < end else step for row, step in enumerate(steps)]


EVEN = frames([n / 30 for n in range(60)])


@pytest.mark.parametrize(
    ("steps", "marks"),
    [
        (EVEN, []),
        (changed(EVEN, 9, 10, fault=FROZEN), [("frozen", 9, 10)]),
        (changed(EVEN, 9, 16, outcome="hold", cause=LATE), []),
        (changed(EVEN, 9, 17, outcome="hold", cause=LATE), [("gate_late", 9, 17)]),
        (frames([n / 30 + 0.2 * (n > 9) for n in range(60)]), []),
        (frames([n / 30 + 0.3 * (n > 9) for n in range(60)]), [("gap", 9, 11)]),
        (frames([n / 25 for n in range(60)]), []),
        (frames([n / 20 for n in range(60)]), [("slow", 0, 60)]),
    ],
)
def test_faults_mark_an_episode_and_jitter_does_not(steps, marks):
    assert [(mark.cause, mark.start, mark.end) for mark in marks_of(steps, 30)] == marks


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Episode 2 has a frozen camera."""
    dataset = Dataset(write_demonstrations(tmp_path_factory.mktemp("data") / "demos", episodes=6))
    for index in dataset.indices:
        episode = dataset.episode(index)
        steps = frames([n / 30 for n in range(31)], episode.states.tolist(), episode.actions.tolist())
        write_frames(dataset.root, index, changed(steps, 5, 9, fault=FROZEN) if index == 2 else steps)
    return dataset.root


def test_fit_leaves_a_marked_episode_out_unless_it_is_named(recorded, tmp_path):
    assert fit_gate([recorded], tmp_path / "a", cameras=()).provenance.fitted_on[0].episodes == (0, 1, 3, 4, 5)
    named = fit_gate([recorded], tmp_path / "b", cameras=(), episodes=range(6))
    assert 2 in named.provenance.fitted_on[0].episodes


def test_inspect_lists_the_marks(recorded):
    mark = {"start": 5, "end": 9, "cause": "frozen", "channel": "top", "detail": FROZEN.detail}
    assert json.loads(cli("inspect", recorded, "--json").stdout)["marked"] == {"2": [mark]}


def test_evidence_that_is_cut_off_or_another_episodes_is_misaligned(recorded, tmp_path):
    root = shutil.copytree(recorded, tmp_path / "copy")
    shutil.copy(path_of(root, 0), path_of(root, 1))
    path_of(root, 3).write_bytes(path_of(root, 3).read_bytes()[:-20])
    causes = {index: marks[0].cause for index, marks in marked_episodes(Dataset(root)).items()}
    assert causes == {1: "misaligned", 2: "frozen", 3: "misaligned"}
