"""A large pretrained vision model, asked for the features of full frames."""

from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModel

from contract_gateway.contract.images import resize
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels
from safety_gate.scorers.student import TILES
from safety_gate.sight import Singles

MODELS = {"dinov2": "facebook/dinov2-small", "vjepa2": "facebook/vjepa2-vitl-fpc64-256"}  # by model type
LESSONS = {"dinov2": 192, "vjepa2": 64}  # frames that it is shown in all, so that a CPU needs minutes at most
TOKENS = 16  # each way, for a model that takes any size
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255  # ImageNet's, for both


class Teacher:
    """`name` is one of `MODELS`, which is downloaded on first use, or a folder that holds a model of either type."""

    def __init__(self, name: str) -> None:
        source = MODELS.get(name) or Path(name).expanduser()
        ways = f"Give {', '.join(MODELS)} or a folder with the config.json and model.safetensors of either."
        if isinstance(source, Path) and not source.is_dir():
            raise Refusal(f"There is no teacher {name!r}. {ways}")
        try:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
            if config.model_type not in MODELS:
                raise Refusal(f"{source} holds a {config.model_type} model. {ways}")
            model = AutoModel.from_pretrained(source, config=config, use_safetensors=True, dtype=torch.float32)
        except (OSError, ValueError, SafetensorError) as error:
            raise Refusal(f"Cannot load the teacher {source}: {str(error).splitlines()[0]} {ways}") from error
        self._model = model.requires_grad_(False).to(
            torch.accelerator.current_accelerator(check_available=True) or "cpu"
        )
        self._video = config.model_type == "vjepa2"
        self._tokens = config.crop_size // config.patch_size if self._video else TOKENS
        self._side = self._tokens * config.patch_size
        self.lessons = LESSONS[config.model_type]

    def features(self, frame: Pixels) -> Singles:
        """(patches, width) for a (height, width, 3) RGB frame, averaged over each of the student's patches."""
        square = (resize(frame, (self._side, self._side)) - MEAN) / DEVIATION
        batch = torch.from_numpy(square).permute(2, 0, 1)[None].to(self._model.device)
        if self._video:  # the student sees no motion, so the clip is a still
            clip = batch.expand(self._model.config.tubelet_size, -1, -1, -1)
            answer = self._model(pixel_values_videos=clip[None], skip_predictor=True)
        else:
            answer = self._model(pixel_values=batch)
        tokens = answer.last_hidden_state[0, -(self._tokens**2) :].cpu()  # any class token comes first
        tiles = torch.nn.functional.adaptive_avg_pool2d(tokens.T.reshape(-1, self._tokens, self._tokens), TILES)
        return np.asarray(torch.nn.functional.avg_pool2d(tiles, 2, 1).flatten(1).T.numpy(), np.float32)
