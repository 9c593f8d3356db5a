"""Conformal sets, the ten bytes, reading a grasp from a chunk, and a user's own table."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import cli

from contract_gateway.grasping import calibrating, looking, measures, motion
from contract_gateway.grasping.adaptation import adapt
from contract_gateway.grasping.model_file import read_model
from contract_gateway.grasping.table import Table, read_table, write_table
from safety_gate.errors import Refusal
from safety_gate.outcome import conformal, grasp, packet

RANGES = np.array([[[-3.0], [3.0]], [[-2.0], [0.0]]], np.float32).repeat(packet.WIDTH, axis=2)
POSE = np.array([0.22, 0.02, 0.7])
BOTTOM = motion.TRANSIT + motion.DESCENT


@pytest.mark.parametrize(
    ("confidence", "limit", "state"),
    [
        (0.76, 0.75, "safe"),
        (0.75, 0.75, "unknown"),  # both outcomes
        (0.25, 0.75, "unknown"),
        (0.24, 0.75, "unsafe"),
        (0.75, 0.25, "safe"),
        (0.74, 0.25, "unknown"),  # neither
        (0.25, 0.25, "unsafe"),
        (1.0, 1.0, "unknown"),
        (np.nan, 0.75, "unknown"),
    ],
)
def test_only_a_set_of_one_outcome_is_a_verdict(confidence, limit, state):
    assert conformal.state(confidence, limit) == state


def test_a_new_score_is_covered_at_the_stated_risk_and_too_few_are_refused():
    draws = np.random.default_rng(0).random((4000, 20))
    assert np.mean([row[0] <= conformal.quantile(row[1:], 0.1) for row in draws]) == pytest.approx(0.9, abs=0.015)
    conformal.check_support(19, 0.05)
    with pytest.raises(Refusal, match="needs 19 scenes"):
        conformal.check_support(18, 0.05)
    with pytest.raises(Refusal, match=r"between 0 and 0\.5"):
        conformal.check_support(100, np.nan)


def test_feedback_restores_coverage_after_a_shift():
    random = np.random.default_rng(0)
    before, shifted, later = random.beta(1, 8, 1000), *random.beta(2, 3, (2, 1000))
    assert np.mean(later <= conformal.quantile(before, 0.1)) < 0.4
    recent, working = conformal.follow(before, 0.1, 0.1, shifted)
    assert np.mean(later <= conformal.quantile(recent, working)) == pytest.approx(0.9, abs=0.05)


@given(st.binary(min_size=10, max_size=10))
def test_any_ten_bytes_are_a_belief_that_packs_to_the_same_bytes(data):
    assert packet.pack(*packet.unpack(data, RANGES), RANGES) == data


def test_packing_rounds_by_half_a_step_and_clips_what_is_out_of_range():
    mean = np.array([-2.9, -1, 0, 0.33, 2.9, 50, -50], np.float32)
    anchor, belief = packet.unpack(packet.pack(POSE, packet.Belief(mean, mean * 0 - 0.7), RANGES), RANGES)
    assert belief.mean == pytest.approx(mean.clip(-3, 3), abs=6 / 128 + 1e-6)
    assert belief.log_spread == pytest.approx(-0.75)
    assert (np.abs(anchor - POSE) < (3e-4, 3e-4, 7e-3)).all()


def test_the_grasp_is_read_back_from_every_part_of_its_chunk():
    rows = motion.plan(POSE)
    found = [grasp.commanded(rows[max(0, at - 4)], rows[at:]) for at in range(len(rows))]  # the arm trails
    assert all(each == pytest.approx(POSE) for each in found[: BOTTOM + 20])
    assert found[-1] is None
    assert grasp.commanded(rows[0], rows[: motion.TRANSIT]) is None


@pytest.mark.parametrize(
    ("steps", "joint", "change", "departure"),
    [
        (slice(None), 3, -0.1, "tilts"),
        (slice(BOTTOM + 5, None), 0, 0.03, "sideways"),
        (slice(BOTTOM + 5, None), 4, 0.1, "sideways"),
        (slice(BOTTOM), 5, 0.3, "too far"),
        (slice(BOTTOM), 5, -0.4, "without opening"),
        (slice(BOTTOM - 6, BOTTOM), 5, -0.8, "too high"),
        (slice(BOTTOM + motion.CLOSING, None), 5, 0.3, "half open"),
    ],
)
def test_a_chunk_that_departs_from_the_learned_grasp_is_named(steps, joint, change, departure):
    rows = motion.plan(POSE)
    rows[steps, joint] += change
    assert departure in grasp.commanded(rows[0], rows)


def test_a_grasp_sent_one_row_at_a_time_cannot_shut_early():
    state = motion.plan(POSE)[BOTTOM - 6]
    assert "too high" in grasp.commanded(state, np.append(state[:5], grasp.SHUT)[None])


def test_auc_counts_ties_as_half_and_needs_both_outcomes():
    assert measures.auc(np.array([0.1, 0.5, 0.5, 0.9]), np.array([False, False, True, True])) == 0.875
    assert measures.auc(np.array([0.1, 0.5]), np.array([True, True])) is None


GOOD = {"scene": ["b", "a", "b"], "observation.top": [[1, 2], [3, 4], [1, 2]], "action": [[0.1], [0.2], [0.3]]}
GOOD |= {"success": [True, False, False]}


def test_a_table_may_have_named_scenes_uneven_attempts_and_no_margin(tmp_path):
    pq.write_table(pa.table(GOOD), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.observations.tolist() == [[[1, 2]], [[3, 4]]]
    assert table.actions[table.tried].ravel().tolist() == [0.1, 0.3, 0.2]
    assert table.success.tolist() == [[True, False], [False, False]]
    assert np.isnan(table.outcomes[..., 1:]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"success": None}, "needs rows with the columns"),
        ({"success": [1, 2, 0]}, "success in row 1 must be 0 or 1"),
        ({"success": [True, None, False]}, "success in row 1"),
        ({"success": ["yes", "no", "no"]}, "success must be numbers"),
        ({"slip": [0, 0, -1]}, "slip in row 2"),
        ({"margin": [0, np.inf, None]}, "margin in row 1"),
        ({"scene": [1, None, 1]}, "each row a scene"),
        ({"action": [[0.1], [np.nan], [0.3]]}, "action in row 1 must be finite"),
        ({"action": [[0.1], [0.2], [0.3, 0.4]]}, "action in row 2"),
        ({"action": [[0.1], None, [0.3]]}, "action in row 1"),
        ({"action": [0.1, 0.2, 0.3]}, "action must be lists of numbers"),
        ({"observation.top": [[1, 2], [3, 4], [1, 5]]}, "row 2 must be the same as in its scene's first row"),
        ({"observation.side": [[1], [3], [1]]}, "Pad the shorter"),
    ],
)
def test_a_bad_table_is_refused_by_column_and_row(tmp_path, changes, message):
    pq.write_table(pa.table({name: rows for name, rows in (GOOD | changes).items() if rows}), tmp_path / "t.parquet")
    with pytest.raises(Refusal, match=message):
        read_table(tmp_path / "t.parquet")


def pegs(count, seed):
    """A peg goes in if it is near the hole. `top` shows the hole roughly, `side` exactly, and `blank` not at all."""
    random = np.random.default_rng(seed)
    rough, error = random.uniform(-1, 1, (2, count, 1)) * [[[1]], [[0.6]]]
    seen = np.stack([rough, random.uniform(-1, 1, (count, 1)), rough + error], axis=1).astype(np.float32)
    actions = random.uniform(-1.5, 1.5, (count, 6, 1))
    margin = 0.4 - np.abs(actions[..., 0] - rough - error)
    return Table(("top", "blank", "side"), seen, actions, np.stack([margin > 0, margin, margin * np.nan], axis=-1))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("pegs")
    write_table(folder / "train.parquet", pegs(1500, 1))
    write_table(folder / "test.parquet", pegs(400, 2))
    done = cli("outcome", "train", folder / "train.parquet", "-o", folder / "model", "--steps", 600, timeout=600)
    assert done.returncode == 0, done.stderr
    return folder


def test_a_model_from_a_users_table_is_calibrated_and_evaluated_without_torch(own):
    script = (
        "from contract_gateway.cli.main import app, sys; app(standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, "outcome", "evaluate", own / "model", own / "test.parquet", "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found["certificate"]["coverage"] == pytest.approx(0.95, abs=0.04)
    assert found["certificate"]["certified_precision"] > found["certificate"]["success_if_always_acting"]
    assert found["ranking"]["within_scene_auc"] > 0.95
    assert found["second_view"]["chosen"] > found["second_view"]["random"] + 0.1
    assert found["probe"]["log_loss_after"] < found["probe"]["log_loss_before"]


def test_a_second_view_is_taken_only_when_nothing_is_certified_and_is_the_useful_one(own):
    model, seen = read_model(own / "model"), pegs(1, 3).observations[0]
    for first_limit, expected in ((0.5, [0]), (1.0, [0, 2])):
        asked = []
        looking.look(model.changed(first_limit=first_limit), lambda view, asked=asked: asked.append(view) or seen[view])
        assert asked == expected


def test_a_probe_moves_the_belief_toward_what_it_found(own):
    model, action = read_model(own / "model"), np.array([0.5])
    belief = model.believe({0: np.zeros(1)})
    hit, miss = (adapt(model, belief, action, np.array([*found, np.nan])) for found in ((1, 0.3), (0, -0.5)))
    chances = [model.chances(each, action[None]).mean() for each in (miss, belief, hit)]
    assert chances[0] + 0.1 < chances[1] < chances[2] - 0.1
    assert np.linalg.norm(hit.mean - belief.mean) <= 1.001


def test_a_lucky_run_of_feedback_does_not_lock_in_a_higher_risk(own):
    model, table = read_model(own / "model"), pegs(100, 4)
    scores = conformal.scores(*calibrating.selected(calibrating.confidences(model, table), table))
    lucky = table[np.argsort(scores)[:30]]
    assert calibrating.updated(model, lucky).arrays["working_risk"] == model.risk


def test_damaged_and_unsuitable_files_are_refused(own, tmp_path):
    data = bytearray((own / "model").read_bytes())
    data[-5000] ^= 1
    for content, message in ((data, "digest"), (data[:900], "damaged"), (b"", "empty")):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(Refusal, match=message):
            read_model(tmp_path / "model")
    with pytest.raises(Refusal, match="Give a Parquet table"):
        read_table(own / "model")
    pq.write_table(pa.table(GOOD), tmp_path / "other.parquet")
    with pytest.raises(Refusal, match="Give a table like its own"):
        measures.evaluate(read_model(own / "model"), read_table(tmp_path / "other.parquet"))
    again = cli("outcome", "train", own / "train.parquet", "-o", own / "model")
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)
