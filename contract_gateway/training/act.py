"""A small ACT on the joints and an estimated channel. With no pictures to encode, a CPU trains it quickly."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import RenameObservationsProcessorStep

from contract_gateway.progress import bars
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import ACTION, STATE
from contract_gateway.recordings.gate_file import refuse_existing
from safety_gate.errors import Refusal
from safety_gate.layout import Floats

ENVIRONMENT = "observation.environment_state"
CHUNK = 0.8  # s
BATCH = 64
LEAST_SPREAD = 1.0  # in the data's units: the noise of something that hardly moved must not be blown up
JITTER = 0.01  # of each input's spread, so that the policy learns its way back from a small error
UNREAD = 1e9  # a spread that normalises any value to zero


def train_act(data: Path, output: Path, estimate: str, reads: int, steps: int = 4000, seed: int = 0) -> float:
    """Writes a LeRobot checkpoint that attends to the first `reads` values of the estimate. Returns the last loss."""
    dataset = Dataset(data)
    if estimate not in dataset.schema.estimates:
        raise Refusal(f"{data} was recorded without the estimated channel `{estimate}`, which this policy reads.")
    refuse_existing(output)
    rows = round(CHUNK * dataset.schema.rate)
    samples = _samples(dataset, estimate, rows)
    flat = {key: values.reshape(-1, values.shape[-1]) for key, values in samples.items()}
    stats = {key: {"mean": v.mean(axis=0), "std": v.std(axis=0).clip(LEAST_SPREAD)} for key, v in flat.items()}
    stats[ENVIRONMENT]["std"][reads:] = UNREAD
    tensors = {key: torch.tensor((samples[key] - own["mean"]) / own["std"]).float() for key, own in stats.items()}

    def feature(key: str, kind: Any) -> dict[str, Any]:
        return {key: PolicyFeature(kind, samples[key].shape[-1:])}

    config = ACTConfig(
        input_features=feature(STATE, FeatureType.STATE) | feature(ENVIRONMENT, FeatureType.ENV),
        output_features=feature(ACTION, FeatureType.ACTION),
        device="cpu",
        push_to_hub=False,
        pretrained_backbone_weights=None,
        chunk_size=rows,
        n_action_steps=rows,
        dim_model=64,
        n_heads=4,
        dim_feedforward=128,
        n_encoder_layers=2,
        use_vae=False,
        dropout=0.0,
    )
    config.normalization_mapping["ENV"] = config.normalization_mapping["STATE"]
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # the same weights on any number of cores, and no slower at this size
    policy = ACTPolicy(config)
    loss = _optimise(policy, tensors, steps)

    stored = {key: {name: torch.tensor(v).float() for name, v in own.items()} for key, own in stats.items()}
    before, after = make_pre_post_processors(config, dataset_stats=stored)
    renaming = next(step for step in before.steps if isinstance(step, RenameObservationsProcessorStep))
    renaming.rename_map = {f"estimate.{estimate}": ENVIRONMENT}
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        for part in (policy, before, after):
            part.save_pretrained(Path(scratch, "policy"))
        shutil.copytree(dataset.root / "meta", Path(scratch, "policy", "meta"))  # the joints' names and the rate
        Path(scratch, "policy").rename(output)
    return loss


def _samples(dataset: Dataset, estimate: str, rows: int) -> dict[str, Floats]:
    """Each readable step, with the chunk that follows it. Past an episode's end the arm stays where it is."""
    parts = []
    for episode in map(dataset.episode, dataset.indices):
        seen = episode.features[estimate]
        at = np.flatnonzero(np.isfinite(seen).all(axis=1))
        chunks = episode.actions.take(at[:, None] + np.arange(rows), axis=0, mode="clip")
        parts.append((episode.states[at], seen[at], chunks))
    return dict(zip((STATE, ENVIRONMENT, ACTION), map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _optimise(policy: Any, tensors: dict[str, Any], steps: int) -> float:
    optimiser = torch.optim.AdamW(policy.parameters(), weight_decay=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    padding = torch.zeros(BATCH, policy.config.chunk_size, dtype=torch.bool)
    with bars() as progress:
        for _ in progress.track(range(steps), description="Training"):
            drawn = torch.randint(len(tensors[ACTION]), (BATCH,))
            batch = {key: values[drawn] for key, values in tensors.items()}
            for key in (STATE, ENVIRONMENT):
                batch[key] += JITTER * torch.randn_like(batch[key])
            loss, _ = policy(batch | {"action_is_pad": padding})
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return float(loss.detach())
