"""Tiny LeRobot checkpoints with random weights, saved by LeRobot itself."""

import json

import numpy as np

from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import SO_JOINTS
from contract_gateway.recordings.dataset_writer import DatasetWriter

SMALL = {
    "act": {
        "chunk_size": 20,
        "n_action_steps": 20,
        "dim_model": 32,
        "n_heads": 2,
        "dim_feedforward": 32,
        "n_encoder_layers": 1,
        "use_vae": False,
    },
    "diffusion": {
        "horizon": 16,
        "n_action_steps": 12,
        "down_dims": (16, 32),
        "diffusion_step_embed_dim": 16,
        "noise_scheduler_type": "DDIM",
        "num_inference_steps": 2,
        "spatial_softmax_num_keypoints": 4,
    },
}


def save_checkpoint(folder, kind, data, cameras=(), **settings):
    """As lerobot-train would leave it at step 0 on the dataset at `data`."""
    import torch
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

    dataset = Dataset(data)
    episodes = [dataset.episode(index) for index in dataset.indices]
    joints = (len(dataset.schema.joints),)
    inputs = {"observation.state": PolicyFeature(FeatureType.STATE, joints)}
    values = {
        "observation.state": np.concatenate([episode.states for episode in episodes]),
        "action": np.concatenate([episode.actions for episode in episodes]),
    }
    for camera in cameras:
        width, height = dataset.schema.cameras[camera]
        inputs[f"observation.images.{camera}"] = PolicyFeature(FeatureType.VISUAL, (3, height, width))
        values[f"observation.images.{camera}"] = np.linspace(0, 1, 6).reshape(2, 3, 1, 1)
    stats = {
        key: {name: torch.tensor(getattr(rows, name)(axis=0)).float() for name in ("mean", "std", "min", "max")}
        for key, rows in values.items()
    }
    outputs = {"action": PolicyFeature(FeatureType.ACTION, joints)}
    settings = {"pretrained_backbone_weights": None, **SMALL[kind], **settings} if kind in SMALL else settings
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, device="cpu", **settings)
    torch.manual_seed(0)
    get_policy_class(kind)(config).save_pretrained(folder)
    for processor in make_pre_post_processors(config, dataset_stats=stats):
        processor.save_pretrained(folder)
    (folder / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "me/demos", "root": str(data)}}))
    return folder


def write_demonstrations(folder, episodes=4, order=range(6), rate=30):
    """Each joint swings about a pose of its own, in front of two cameras that show noise."""
    random = np.random.default_rng(0)
    order = list(order)
    with DatasetWriter(folder, [SO_JOINTS[i] for i in order], rate, {"top": (64, 48), "wrist": (64, 48)}) as writer:
        for _ in range(episodes):
            path = np.array([0, -40, 35, 60, -15, 25]) + np.outer(np.sin(np.arange(34) / 9), random.uniform(8, 12, 6))
            for state, action in zip(path[:-3, order], path[3:, order], strict=True):
                pictures = random.integers(0, 256, (2, 48, 64, 3), np.uint8)
                writer.add(state, action, {"top": pictures[0], "wrist": pictures[1]})
            writer.end_episode("pick up the cube")
    return folder
