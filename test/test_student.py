import subprocess
import sys

import numpy as np
import pytest

from contract_gateway.contract.images import thumbnail
from contract_gateway.evaluation.replay import blocks
from contract_gateway.evaluation.view_faults import inject
from contract_gateway.fitting import fit_gate
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.gate_file import read_gate
from contract_gateway.sim.demonstrations import record
from safety_gate import Steps
from safety_gate.errors import Refusal
from safety_gate.scorers.student import embed

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from contract_gateway.training.student import train  # noqa: E402
from contract_gateway.training.teacher import Teacher  # noqa: E402

TINY = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
CONFIGS = {
    "dinov2": {"image_size": 64},
    "vjepa2": {"crop_size": 64, "pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2},
    "vit": {"image_size": 64, "intermediate_size": 8},
}


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    """Models of the real types, with random weights."""
    folder = tmp_path_factory.mktemp("teachers")
    torch.manual_seed(0)
    for kind, config in CONFIGS.items():
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **TINY, **config))
        model.save_pretrained(folder / kind)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations") / "cube"
    record(folder, 6, 0)
    return folder


@pytest.fixture(scope="module")
def gate(teachers, folder):
    path = folder.parent / "taught.gate"
    command = ["fit", folder, "-o", path, "--episodes", "0-4", "--teacher", teachers / "dinov2"]
    subprocess.run([sys.executable, "-m", "contract_gateway", *command], check=True)
    return read_gate(path)


@pytest.mark.parametrize("kind", ["dinov2", "vjepa2"])
def test_the_student_gives_the_teachers_features_on_frames_that_it_never_saw(teachers, folder, kind):
    teacher, dataset = Teacher(str(teachers / kind)), Dataset(folder)
    seen, unseen = (list(dataset.frames(index, "wrist"))[::6] for index in (0, 1))
    network = train(np.array([*map(thumbnail, seen)]), np.array([*map(teacher.features, seen)]))
    taught = np.concatenate([*map(teacher.features, unseen)])
    taught -= taught.mean(axis=0)
    answers = embed(network, np.array([*map(thumbnail, unseen)])).reshape(len(taught), -1)
    residuals = np.linalg.lstsq(answers - answers.mean(axis=0), taught, rcond=None)[1]
    assert residuals.sum() < 0.3 * np.square(taught).sum()


def test_a_taught_gate_passes_a_good_run_and_its_student_sees_another_scene(gate, folder):
    model, episode = gate.model, Dataset(folder).episode(5, ["top", "wrist"])
    student = next(scorer for scorer in model.scorers if scorer.name == "student")
    assert "student" not in {block.cause for block in blocks(model, episode)}
    scores = student.score(inject(episode, "another_scene", 50, "top").as_steps())
    assert scores[:50].max() < model.calibration.threshold < scores[50:].max(axis=1).min()
    assert {student.parts[column] for column in scores[50:].argmax(axis=1)} == {"top"}
    rows = episode.states[:1], episode.actions[:1], episode.actions[:1]
    alone = student.score(Steps(*rows, 1, {camera: view[:1] for camera, view in episode.views.items()}))
    np.testing.assert_allclose(alone[0], scores[0], atol=1e-5)


def test_the_robot_runs_the_student_without_torch(gate, folder):
    script = """
import sys
from contract_gateway.evaluation.replay import replay
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.gate_file import read_gate
_, decision = next(replay(read_gate(sys.argv[1]).model, Dataset(sys.argv[2]).episode(0, ["top", "wrist"])))
assert any(score.scorer == "student" and 0 < score.value < 1 for score in decision.scores)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, gate.path, folder], check=True)


def test_without_a_teacher_there_is_no_student(folder, tmp_path):
    assert {"view", "student"} & set(fit_gate([folder], tmp_path / "gate").model.scales) == {"view"}


@pytest.mark.parametrize(
    ("teacher", "cameras", "message"),
    [
        ("resnet", None, "no teacher"),
        ("vit", None, "holds a vit"),
        (".", None, "Cannot load"),
        ("dinov2", [], "camera"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused(teachers, folder, tmp_path, teacher, cameras, message):
    with pytest.raises(Refusal, match=message):
        fit_gate([folder], tmp_path / "gate", cameras=cameras, teacher=str(teachers / teacher))
    assert not (tmp_path / "gate").exists()
