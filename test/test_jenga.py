import json
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("mujoco")
pytest.importorskip("lerobot")

from contract_gateway.evaluation.trial.plan import read_plan
from contract_gateway.evaluation.trial.records import read_runs
from contract_gateway.evaluation.trial.report import write_report
from contract_gateway.evaluation.trial.running import run_trial
from contract_gateway.jenga import demonstrations, experiment, expert, scene
from contract_gateway.jenga.scene import RATE, Scene
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.gate_file import read_gate


def push(seed, regime):
    with closing(Scene(seed, regime)) as world:
        for action in expert.plan(world, seed):
            world.command(action)
            world.advance(1 / RATE)
            if world.over:
                break
        return world.finish(), world.data.qpos.tolist()


def test_the_same_push_frees_a_loose_block_and_brings_down_the_tower_on_a_wedged_one():
    assert push(1, "loose")[0] == "success"
    assert push(0, "wedged")[0] == "collapse"


def test_a_frail_tower_stands_while_nothing_touches_it():
    for seed in range(3):
        world = Scene(seed, "gutted")
        world.advance(2)
        assert world.finish() == "unfinished"


def test_remembered_physics_is_the_same_as_computed_physics(monkeypatch):
    monkeypatch.setattr(scene, "_computed", {})
    computed = push(0, "gutted")
    remembered = len(scene._computed)
    assert push(0, "gutted") == computed and len(scene._computed) == remembered > 10


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Everything that `jenga prepare` makes, from six loose blocks and a short training."""
    folder = tmp_path_factory.mktemp("jenga")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demonstrations, "FAMILIAR", {"loose": 5, "recovery": 1})
        patch.setattr(demonstrations, "REHEARSED", demonstrations.TAUGHT)  # so little training fits only these towers
        experiment.prepare(folder, rounds=1, steps=700)
    return folder


def test_the_vision_passes_its_validation(prepared):
    result = json.loads((prepared / "validation.json").read_text())
    assert result["correct"] == result["cases"] == 20


def test_both_treatments_take_their_veto_from_the_same_model(prepared):
    (one,), (other,) = (read_gate(prepared / f"{name}.gate").model.scorers for name in experiment.TREATMENTS)
    assert one.name != other.name and one.arrays.keys() == other.arrays.keys()
    assert all(np.array_equal(one.arrays[key], other.arrays[key]) for key in one.arrays)


def test_a_push_aimed_at_the_wrong_layer_is_uncertain(prepared):
    (scorer,) = read_gate(prepared / "uncertainty.gate").model.scorers
    episode = Dataset(prepared / "demonstrations").episode(0)
    shown = scorer.score(episode.as_steps())[20]
    episode.actions[:, 1] -= 2.5  # raises the rod by a layer
    assert scorer.score(episode.as_steps())[20] > 3 * shown


def test_a_small_trial_runs_from_the_plan_to_the_report(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "FAMILIAR", {"loose": 1})
    monkeypatch.setattr(experiment, "UNFAMILIAR", {"gutted": 1})
    monkeypatch.setattr(experiment, "FAMILIAR_ROUNDS", 1)
    monkeypatch.setattr(experiment, "UNFAMILIAR_ROUNDS", 2)
    experiment.plan(prepared, tmp_path, seed=99)
    run_trial(tmp_path)
    verdict = write_report(tmp_path)
    assert verdict.complete and not any(each.passed for each in verdict.treatments.values())  # three pairs are noise
    gutted = verdict.regimes["gutted"]
    assert gutted["control"].collapse > gutted["uncertainty"].collapse
    for run in read_runs(tmp_path, read_plan(tmp_path)):
        assert run.peaks and not (run.arm == "control" and run.blocked)
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == 9
