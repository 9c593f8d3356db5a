"""What a LeRobot checkpoint reads and how it acts, from its JSON files and its normaliser. It needs no torch."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from safetensors import SafetensorError, safe_open

from contract_gateway.contract.declaration import Declaration, Schema, Size, Statistics
from contract_gateway.recordings import dataset_info
from contract_gateway.recordings.dataset_info import ACTION, CAMERA_PREFIX, INFO, STATE, Info
from contract_gateway.recordings.files import reading
from contract_gateway.recordings.names import canonical_names
from safety_gate.errors import Refusal

CONFIG, PREPROCESSOR, TRAINING = "config.json", "policy_preprocessor.json", "train_config.json"
ENVIRONMENT = "observation.environment_state"
COPY_AGAIN = "Copy the checkpoint's whole pretrained_model folder again."
Document = TypeVar("Document")


class _Feature(msgspec.Struct):
    type: str
    shape: tuple[dataset_info.Positive, ...]


class _Config(msgspec.Struct):
    type: str
    input_features: dict[str, _Feature]
    output_features: dict[str, _Feature]
    n_obs_steps: dataset_info.Positive = 1
    action_feature_names: list[str] | None = None
    resize_imgs_with_padding: Any = None  # SmolVLA
    image_resolution: Any = None  # pi0


class _Step(msgspec.Struct):
    registry_name: str = ""
    config: dict[str, Any] = {}
    state_file: str | None = None


class _Pipeline(msgspec.Struct):
    steps: list[_Step]


class _Data(msgspec.Struct):
    repo_id: str
    root: str | None = None


class _Training(msgspec.Struct):
    dataset: _Data


@dataclass(frozen=True)
class Checkpoint:
    """Without its training data, the declaration leaves joints and rate unstated: see `handshake.completed`."""

    folder: Path
    declaration: Declaration
    width: int  # joints
    keys: dict[str, str]  # by camera, the feature that the preprocessor takes it as
    reads_task: bool
    dataset: Path | None


def find_checkpoint(path: str | Path) -> Path | None:
    """The `pretrained_model` folder, from itself, a step's folder, or lerobot-train's output folder."""
    folders = (Path(path).expanduser() / part for part in ("", "pretrained_model", "checkpoints/last/pretrained_model"))
    return next((folder.absolute() for folder in folders if (folder / CONFIG).is_file()), None)


def read_checkpoint(path: str | Path) -> Checkpoint:
    folder = find_checkpoint(path)
    if folder is None:
        raise Refusal(f"{path} is not a LeRobot checkpoint: it has no {CONFIG}. Pass its pretrained_model folder.")
    config = _read(folder / CONFIG, _Config)
    if not (folder / PREPROCESSOR).exists():
        raise Refusal(
            f"{folder} has no {PREPROCESSOR}. Convert an old checkpoint with "
            "`python -m lerobot.processor.migrate_policy_normalization`."
        )
    steps = _read(folder / PREPROCESSOR, _Pipeline).steps
    statistics, normalised = _normaliser(folder, steps)
    width = _width(folder, config, statistics)

    dataset = next((root for root in _training_roots(folder) if (root / INFO).is_file()), None)
    info = dataset_info.read_info(dataset) if dataset else None
    joints = canonical_names(config.action_feature_names or ())
    if info:
        joints, columns = dataset_info.match_joints(info)
        if columns != list(range(width)):
            raise Refusal(
                f"{folder} has {width} joints, but the state and action of its training data, {dataset}, are not "
                f"the same {width}. Put the meta folder of the data that it was trained on into {folder}."
            )
    renamed = {old: new for step in steps for old, new in (step.config.get("rename_map") or {}).items()}
    sizes = _pictures(config, renamed, normalised, info)
    keys = {_camera(key): key for key in sizes}
    unread = [_camera(key) for key, feature in info.features.items() if _is_picture(feature)] if info else []
    read = {camera: sizes[key] for camera, key in keys.items()}
    declaration = Declaration(
        f"the {config.type} checkpoint",
        "policy",
        Schema(joints, info.fps if info else 0.0, None, read, estimates=_estimates(folder, config, renamed)),
        dropped=tuple(camera for camera in unread if camera not in keys),
        history=config.n_obs_steps,
        statistics=statistics,
    )
    reads_task = any("task_key" in step.config for step in steps)
    return Checkpoint(folder, declaration, width, keys, reads_task, dataset)


def _read(path: Path, kind: type[Document]) -> Document:
    with reading(path, COPY_AGAIN, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)


def _normaliser(folder: Path, steps: list[_Step]) -> tuple[Statistics | None, set[str]]:
    """The state's statistics, and the features that have any: those that the training data had."""
    for step in steps:
        path = folder / Path(step.state_file or "").name
        if step.state_file and path.exists():
            with reading(path, COPY_AGAIN, SafetensorError, TypeError), safe_open(path, "numpy") as file:
                names = file.keys()
                if {f"{STATE}.mean", f"{STATE}.std"} <= set(names):
                    mean, std = (tuple(file.get_tensor(f"{STATE}.{n}").ravel().tolist()) for n in ("mean", "std"))
                    return Statistics(mean, std), {name.rpartition(".")[0] for name in names}
    return None, set()


def _width(folder: Path, config: _Config, statistics: Statistics | None) -> int:
    inputs = config.input_features
    if STATE not in inputs or ACTION not in config.output_features:
        raise Refusal(f"{folder} does not map {STATE} to {ACTION}. The gateway runs policies from joints to joints.")
    if others := [key for key, one in inputs.items() if key not in (STATE, ENVIRONMENT) and one.type != "VISUAL"]:
        raise Refusal(f"{folder} reads {', '.join(others)}, and the gateway offers only joints, cameras and estimates.")
    # A fine-tuned model keeps its base model's input shapes, so the normaliser knows better.
    state = len(statistics.mean) if statistics else math.prod(inputs[STATE].shape)
    action = math.prod(config.output_features[ACTION].shape)
    if state != action:
        raise Refusal(
            f"{folder} reads a state of {state} values and gives an action of {action}. Both must be the arm's joints. "
            + ("Train it on joint targets." if statistics else f"Its normaliser would settle this. {COPY_AGAIN}")
        )
    return action


def _pictures(config: _Config, renamed: dict[str, str], normalised: set[str], info: Info | None) -> dict[str, Size]:
    """The training data's pictures that the model reads, by their keys in that data."""
    original = {new: old for old, new in renamed.items()}
    slots = {key: feature.shape for key, feature in config.input_features.items() if feature.type == "VISUAL"}
    resizes = config.resize_imgs_with_padding or config.image_resolution
    known = set(info.features) if info else normalised
    # A base model has camera slots that a fine-tune may have left empty.
    filled = {slot for slot in slots if {slot, original.get(slot)} & known}
    sizes = {}
    for slot, shape in slots.items():
        key = original.get(slot, slot)
        if resizes and filled and slot not in filled:
            continue
        if len(shape) != 3 or shape[0] != 3:
            raise Refusal(f"The checkpoint reads {key} with shape {shape}, and the gateway offers only RGB pictures.")
        recorded = info.features[key].size if info and key in info.features else None
        sizes[key] = (recorded or (0, 0)) if resizes else (shape[2], shape[1])
    return sizes


def _estimates(folder: Path, config: _Config, renamed: dict[str, str]) -> dict[str, int]:
    """The estimated channel that the model takes as its environment state, if it has one."""
    if ENVIRONMENT not in config.input_features:
        return {}
    for old, new in renamed.items():
        if new == ENVIRONMENT and old.startswith("estimate."):
            return {old.removeprefix("estimate."): math.prod(config.input_features[ENVIRONMENT].shape)}
    raise Refusal(
        f"{folder} reads {ENVIRONMENT}. Say which estimated channel that is: in {PREPROCESSOR}, "
        f'add "estimate.NAME": "{ENVIRONMENT}" to the rename_map.'
    )


def _is_picture(feature: dataset_info.Feature) -> bool:
    return feature.dtype in ("video", "image")


def _camera(key: str) -> str:
    return key.removeprefix(CAMERA_PREFIX).removeprefix("observation.")


def _training_roots(folder: Path) -> Iterator[Path]:
    """Where the training data's `meta` folder may be: beside the weights, or where lerobot-train found it."""
    yield folder
    if not (folder / TRAINING).exists():
        return
    data = _read(folder / TRAINING, _Training).dataset
    if data.root:  # if relative, then to the folder that training ran in, which its output is usually under
        yield from (parent / data.root for parent in folder.parents)
        return
    hub = Path(os.environ.get("HF_HOME") or "~/.cache/huggingface")
    home = Path(os.environ.get("HF_LEROBOT_HOME") or hub / "lerobot").expanduser()
    yield home / data.repo_id
    yield from sorted((home / "hub" / f"datasets--{data.repo_id.replace('/', '--')}" / "snapshots").glob("*"))
