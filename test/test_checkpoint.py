import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import save_checkpoint, write_demonstrations

from contract_gateway.config import PolicySection
from contract_gateway.policies.base import Observation
from contract_gateway.policies.checkpoint import read_checkpoint
from contract_gateway.policies.loading import load_policy
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import SO_JOINTS
from safety_gate.errors import Refusal


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    return write_demonstrations(tmp_path_factory.mktemp("data") / "demos")


@pytest.fixture(scope="module")
def act(demonstrations):
    pytest.importorskip("lerobot")
    return save_checkpoint(demonstrations.parent / "act", "act", demonstrations, ["top"])


def load(folder, **settings):
    return load_policy(PolicySection(source=str(folder), **settings))


def observations(count):
    random = np.random.default_rng(1)
    return [
        Observation(random.uniform(-20, 20, 6), {"top": random.integers(0, 256, (48, 64, 3), np.uint8)}, None)
        for _ in range(count)
    ]


def stepped_by_lerobot(folder, seen, steps, task=None):
    """The chunk that LeRobot's own step-by-step loop computes at the last of these observations."""
    import torch
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.policies.utils import prepare_observation_for_inference

    config = PreTrainedConfig.from_pretrained(folder)
    model = get_policy_class(config.type).from_pretrained(folder)
    before, after = make_pre_post_processors(config, folder)

    def step(observation):
        arrays = {
            "observation.state": observation.joints.astype("f"),
            "observation.images.top": observation.frames["top"],
        }
        return after(model.select_action(before(prepare_observation_for_inference(arrays, torch.device("cpu"), task))))

    for observation in seen[:-1]:
        step(observation)
    model.drop_queued_actions()
    torch.manual_seed(0)
    return torch.cat([step(seen[-1]) for _ in range(steps)]).numpy()


def test_act_declares_its_training_data_and_gives_the_chunk_that_lerobot_would(act, demonstrations):
    policy = load(act)
    declared = policy.declaration
    assert (declared.schema.joints, declared.schema.rate, declared.schema.units) == (SO_JOINTS, 30, None)
    assert (declared.schema.cameras, declared.dropped, declared.history) == ({"top": (64, 48)}, ("wrist",), 1)
    assert declared.statistics.mean == pytest.approx(Dataset(demonstrations).statistics.mean, abs=1e-4)
    seen = observations(1)
    assert policy.act(seen[0]) == pytest.approx(stepped_by_lerobot(act, seen, 20), abs=1e-3)


def test_diffusion_sees_its_history_as_in_lerobot(demonstrations, tmp_path):
    torch = pytest.importorskip("torch")
    folder = save_checkpoint(tmp_path, "diffusion", demonstrations, ["top"])
    policy = load(folder)
    assert policy.declaration.history == 2
    first, second, other = observations(3)

    def chunk(earlier):
        torch.manual_seed(0)
        return policy.act(Observation(second.joints, second.frames, None, (earlier,)))

    assert np.abs(chunk(other) - chunk(first)).max() > 0.01
    assert chunk(first) == pytest.approx(stepped_by_lerobot(folder, [first, second], 12), abs=1e-3)


def test_inference_runs_below_the_priority_of_its_caller(act):
    before = os.getpriority(os.PRIO_PROCESS, 0)
    policy = load(act)
    policy.act(observations(1)[0])
    workers = [thread.native_id for thread in threading.enumerate() if thread.name.startswith("inference")]
    assert {os.getpriority(os.PRIO_PROCESS, worker) for worker in workers} == {min(before + 5, 19)}
    assert os.getpriority(os.PRIO_PROCESS, 0) == before


def test_the_declaration_needs_no_torch(act):
    code = "from contract_gateway.policies.loading import read_checkpoint as r; import sys; r(sys.argv[1])\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules", act], check=True)


def test_a_checkpoint_that_lost_weights_is_refused_and_not_run_with_random_ones(act, tmp_path):
    folder = shutil.copytree(act, tmp_path / "act")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    del weights["model.action_head.weight"]
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    with pytest.raises(Refusal, match=r"model\.action_head\.weight, did not load"):
        load(folder)


@pytest.mark.parametrize(
    "name", ["config.json", "policy_preprocessor.json", "train_config.json", "model.safetensors", "*step_*normal*"]
)
def test_a_file_that_was_cut_off_is_refused(act, tmp_path, name):
    folder = shutil.copytree(act, tmp_path / "act")
    for path in folder.glob(name):
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(Refusal, match=r"damaged|cannot load"):
        load(folder)


def test_pickled_weights_are_never_read(act, tmp_path):
    folder = shutil.copytree(act, tmp_path / "act")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(Refusal, match=r"no model\.safetensors"):
        load(folder)


def test_the_training_folder_names_its_last_checkpoint_and_a_relative_dataset_is_found(act, demonstrations, tmp_path):
    folder = shutil.copytree(act, tmp_path / "outputs/act/checkpoints/last/pretrained_model")
    shutil.copytree(demonstrations / "meta", tmp_path / "data/pick/meta")
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "me/pick", "root": "data/pick"}}))
    assert read_checkpoint(tmp_path / "outputs/act").dataset == tmp_path / "data/pick"


@pytest.fixture
def public(data, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    return data / "policy-configs"


@pytest.mark.parametrize(
    ("name", "width", "cameras"),
    [
        ("act-robby-4cam", 6, ["wrist", "corner", "top", "side"]),
        ("act-hata-12dof", 12, ["left_front", "left_env", "right_front"]),
    ],
)
def test_public_act_configs_declare_their_cameras_and_invent_nothing_else(public, name, width, cameras):
    checkpoint = read_checkpoint(public / name)
    schema = checkpoint.declaration.schema
    assert (checkpoint.width, schema.cameras) == (width, dict.fromkeys(cameras, (640, 480)))
    assert (schema.joints, schema.rate, checkpoint.declaration.statistics) == ((), 0, None)
    with pytest.raises(Refusal, match=r"no model\.safetensors"):
        load(public / name)


def test_a_public_base_model_is_sent_to_be_fine_tuned(public, tmp_path):
    folder = shutil.copytree(public / "smolvla-base", tmp_path / "base")
    (folder / "model.safetensors").touch()
    assert read_checkpoint(folder).reads_task
    with pytest.raises(Refusal, match="fine-tune it"):
        load(folder, task="pick")


def test_a_public_fine_tune_with_its_base_models_shapes_is_settled_by_its_normaliser(public, tmp_path):
    with pytest.raises(Refusal, match="state of 6 values and gives an action of 12"):
        read_checkpoint(public / "smolvla-hata-12dof")
    folder = shutil.copytree(public / "smolvla-hata-12dof", tmp_path / "tuned")
    statistics = {"observation.state.mean": np.zeros(12, "f"), "observation.state.std": np.ones(12, "f")}
    statistics |= {f"observation.images.camera{n}.mean": np.zeros((3, 1, 1), "f") for n in (1, 2)}
    safetensors.numpy.save_file(statistics, folder / "policy_preprocessor_step_5_normalizer_processor.safetensors")
    checkpoint = read_checkpoint(folder)
    assert checkpoint.width == 12
    assert checkpoint.declaration.schema.cameras == {"left_env": (0, 0), "left_front": (0, 0)}
    (folder / "model.safetensors").touch()
    with pytest.raises(Refusal, match="--task"):
        load(folder)


def tiny_vlm(folder):
    """A SmolVLM of a few thousand weights, with a vocabulary of a few words."""
    import tokenizers
    import transformers as hf

    words = ["<pad>", "<unk>", "<image>", "<fake_token_around_image>", "<global-img>", "pick", "drop", "it"]
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"image_token": words[2], "fake_image_token": words[3], "global_image_token": words[4]}
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", extra_special_tokens=special)
    hf.SmolVLMProcessor(hf.SmolVLMImageProcessor(), tokenizer, hf.SmolVLMVideoProcessor()).save_pretrained(folder)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = small | {"model_type": "llama", "vocab_size": len(words), "num_key_value_heads": 2, "initializer_range": 0.3}
    vision = small | {"image_size": 32, "patch_size": 8}
    hf.SmolVLMConfig(text_config=text, vision_config=vision, pad_token_id=0, image_token_id=2).save_pretrained(folder)
    return str(folder)


def test_smolvla_reads_its_task_and_gives_the_chunk_that_lerobot_would(demonstrations, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("num2words")
    small = {"num_vlm_layers": 2, "resize_imgs_with_padding": (32, 32), "chunk_size": 6, "n_action_steps": 6}
    small |= {"vlm_model_name": tiny_vlm(tmp_path / "vlm"), "load_vlm_weights": False, "num_steps": 2}
    folder, seen = save_checkpoint(tmp_path / "vla", "smolvla", demonstrations, ["top"], **small), observations(1)

    def chunk(task):
        policy = load(folder, task=task)
        assert policy.declaration.schema.cameras == {"top": (64, 48)}
        torch.manual_seed(0)
        return policy.act(seen[0])

    picked = chunk("pick it")
    assert picked == pytest.approx(stepped_by_lerobot(folder, seen, 6, "pick it"), abs=1e-3)
    assert np.abs(picked - chunk("drop it")).max() > 0.01
