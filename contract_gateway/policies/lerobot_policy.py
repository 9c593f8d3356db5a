"""A LeRobot checkpoint with its own processors, asked for one whole chunk at a time."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import populate_queues, prepare_observation_for_inference
from lerobot.processor import policy_output_to_transition, transition_to_policy_action
from safetensors import safe_open

from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.checkpoint import ENVIRONMENT, Checkpoint
from contract_gateway.recordings.dataset_info import STATE
from safety_gate.errors import Refusal
from safety_gate.layout import Floats

SPARE_CORES = 2  # for the gate, the gateway and the drivers
NICENESS = 5  # a third of their share of a busy core


class LeRobotPolicy(Policy):
    """Runs on the device that it was trained on if this machine has it, and otherwise on the best one here."""

    def __init__(self, checkpoint: Checkpoint, task: str | None = None) -> None:
        self.declaration = checkpoint.declaration
        self._keys, self._task = checkpoint.keys, task
        # Linux keeps a priority for each thread, and torch's workers inherit this one's.
        self._worker = ThreadPoolExecutor(1, "inference", _make_room)
        try:
            self._worker.submit(self._load, checkpoint.folder).result()
        except Refusal:
            raise
        except Exception as error:  # LeRobot, draccus, torch and transformers each have their own
            raise Refusal(f"LeRobot cannot load {checkpoint.folder}: {type(error).__name__}: {error}") from error

    def reset(self) -> None:
        for part in (self._model, self._before, self._after):
            part.reset()

    def act(self, observation: Observation) -> Floats:
        return self._worker.submit(self._infer, observation).result()

    def _load(self, folder: Path) -> None:
        config = PreTrainedConfig.from_pretrained(folder)
        # The checkpoint has the backbone's weights; torchvision would download a pickle of others first.
        # Ensembling belongs to LeRobot's step-by-step loop.
        for setting in ("pretrained_backbone_weights", "temporal_ensemble_coeff"):
            if hasattr(config, setting):
                setattr(config, setting, None)
        self._device = torch.device(config.device)
        self._model = get_policy_class(config.type).from_pretrained(folder, config=config).to(self._device).eval()
        _check_loaded(self._model, folder)
        if STATE not in getattr(self._model, "_queues", ()):
            self._model.chunk_inference_spec()  # raises for a model that keeps its history in some other way
        device = {"device_processor": {"device": config.device}}
        self._before, self._after = make_pre_post_processors(config, folder, preprocessor_overrides=device)

    def _infer(self, observation: Observation) -> Floats:
        model, config = self._model, self._model.config
        queues = getattr(model, "_queues", {})
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=config.use_amp):
            for seen in (*observation.earlier, observation):
                batch = self._before(self._tensors(seen))
                if STATE in queues:  # filled as `select_action` would have filled them, had it run on every tick
                    if config.image_features:
                        batch["observation.images"] = torch.stack([batch[k] for k in config.image_features], dim=-4)
                    batch.pop("action", None)
                    populate_queues(queues, batch)
            chunk = transition_to_policy_action(policy_output_to_transition(model.predict_action_chunk(batch)))
            rows: Floats = self._after(chunk)[0].double().cpu().numpy()
        return rows

    def _tensors(self, observation: Observation) -> Any:
        arrays: dict[str, Any] = {self._keys[camera]: frame.copy() for camera, frame in observation.frames.items()}
        arrays[STATE] = observation.joints.astype(np.float32)
        for name in self.declaration.schema.estimates:
            arrays[ENVIRONMENT] = np.array(observation.contract.estimates[name].values, np.float32)
        return prepare_observation_for_inference(arrays, self._device, self._task)


def _make_room() -> None:
    os.nice(NICENESS)
    torch.set_num_threads(max(1, min(torch.get_num_threads(), len(os.sched_getaffinity(0)) - SPARE_CORES)))


def _check_loaded(model: Any, folder: Path) -> None:
    """LeRobot only warns of weights that did not load, and goes on with random ones. Loaders rename, so go by value."""

    def mark(tensor: Any) -> tuple[float, ...]:
        return (tensor.numel(), *tensor.detach().flatten()[:8].bfloat16().tolist())

    stored = set()
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            stored |= {mark(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    if absent := [
        name for name, value in model.named_parameters() if value.requires_grad and mark(value) not in stored
    ]:
        raise Refusal(
            f"{len(absent)} of the model's weights, such as {absent[0]}, did not load from {folder}. "
            "Use the LeRobot version that trained it."
        )
