import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import multivariate_normal
from servo_arm import LAYOUT, commands, demonstrations, follow

pytest.importorskip("sklearn")

from contract_gateway.evaluation.action_faults import inject
from contract_gateway.evaluation.baseline_diagnosis import Baseline
from contract_gateway.evaluation.one_step import OneStep, Transitions, vocabulary

RUN = follow(commands(100))


def test_the_mixtures_scores_are_its_density_and_its_exact_conditional():
    train = Transitions.of(demonstrations(4))
    model, rows = OneStep(train), np.hstack([train.states, train.actions, train.changes])
    rows = ((rows - rows.mean(axis=0)) / rows.std(axis=0))[::50]
    mixture = model.mixture
    parts = zip(mixture.weights_, mixture.means_, mixture.covariances_, strict=True)
    inputs = sum(
        weight * multivariate_normal(mean[:12], cov[:12, :12]).pdf(rows[:, :12]) for weight, mean, cov in parts
    )
    _, joint, conditional = model.scores(train)[:, ::50]
    np.testing.assert_allclose(joint, -mixture.score_samples(rows), atol=1e-6)
    np.testing.assert_allclose(conditional, joint + np.log(inputs), atol=1e-6)


def test_the_vocabulary_covers_every_joint_and_pair_and_each_inverse_undoes_its_fault():
    words = vocabulary(LAYOUT)
    assert [sum(word.kind == kind for word in words) for kind in ("swap", "sign", "gripper_polarity")] == [15, 6, 1]
    for word in words:
        assert np.abs(word.apply(RUN.actions) - RUN.actions).max() > 1
        np.testing.assert_allclose(word.undo(word.apply(RUN.actions)), RUN.actions, atol=1e-9)


def test_each_method_names_a_swap_from_its_accumulated_scores():
    baseline = Baseline(LAYOUT, demonstrations(6), 1 / 7)
    found = baseline.diagnose(inject("swap:elbow_flex,wrist_roll", LAYOUT, RUN))
    assert {(each.kind, each.joints) for each in found.values()} == {("swap", ("elbow_flex", "wrist_roll"))}
    assert not any(baseline.diagnose(demonstrations(1)[0]).values())


def test_the_protocol_runs_on_delta_actions_that_are_narrower_than_the_state(tmp_path):
    random, listed = np.random.default_rng(0), []
    (tmp_path / "meta").mkdir()
    for index in range(12):
        actions = np.hstack([random.uniform(-1, 1, (80, 6)), random.integers(0, 2, (80, 1))])
        changes = np.hstack([actions[:, :6], actions[:, 6:] - 0.5, 0.5 - actions[:, 6:]]) + random.normal(
            0, 0.02, (80, 8)
        )
        states = np.cumsum(changes, axis=0) - changes
        pq.write_table(pa.table({"observation.state": list(states), "action": list(actions)}), tmp_path / f"{index}.pq")
        listed.append(json.dumps({"episode_index": index, "length": 80, "tasks": [f"task {index % 2}"]}))
    features = {key: {"dtype": "float32", "shape": [width]} for key, width in (("observation.state", 8), ("action", 7))}
    info = {"codebase_version": "v2.1", "fps": 20, "features": features, "data_path": "{episode_index}.pq"}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    (tmp_path / "meta/episodes.jsonl").write_text("\n".join(listed))

    command = [sys.executable, Path(__file__).parents[1] / "benchmarks/contracts.py", tmp_path, "--splits", "3"]
    table = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    ridge = table["ridge"]
    assert (table["tasks"], table["episodes"]) == (2, 12)
    assert 0.9 < ridge["recall_interval"][0] <= ridge["recall_at_0.025"] <= ridge["recall_interval"][1]
    assert ridge["localisation"] > 0.9
    assert ridge["offset_recall"] < ridge["recall_at_0.025"]
    assert ridge["achieved_fpr"] < 0.1
