"""The gate file: one safetensors file, with a JSON header and a digest of everything in it."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.scorers import certifier_type, scorer_type
from safety_gate.calibration import Calibration
from safety_gate.errors import Refusal
from safety_gate.layout import Layout
from safety_gate.limits import Limits, Workspace
from safety_gate.model import GateModel
from safety_gate.scorers.base import Arrays

FORMAT = 1
MAX_BYTES = 1 << 29
_LIMITS = [field.name for field in fields(Limits) if field.name != "workspace"]


class Source(msgspec.Struct, frozen=True):
    """Data that went into a gate. `name` is the folder's own name, never its path."""

    name: str
    episodes: tuple[int, ...]
    steps: int


class Provenance(msgspec.Struct, frozen=True):
    """What a gate was fitted for, and on."""

    schema: Schema
    statistics: Statistics
    fitted_on: tuple[Source, ...] = ()
    calibrated_on: tuple[Source, ...] = ()  # none: cross-fitted on `fitted_on`


class _Version(msgspec.Struct):
    format: int


class _Header(_Version):
    provenance: Provenance
    layout: Layout
    calibration: Calibration
    scorers: tuple[str, ...]
    shadow: bool
    floor: float | None
    arms: tuple[tuple[int, ...], ...]
    certifiers: tuple[str, ...]


@dataclass(frozen=True)
class GateFile:
    path: Path
    digest: str
    provenance: Provenance
    model: GateModel
    guidance: Arrays  # empty unless it was fitted with guidance


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise Refusal(f"{path} already exists, and is never overwritten. Choose another name.")
    if not path.parent.is_dir():
        raise Refusal(f"Cannot write {path}: there is no folder {path.parent}.")


def write_gate(path: Path, model: GateModel, provenance: Provenance, guidance: Arrays | None = None) -> GateFile:
    """The file appears whole or not at all."""
    refuse_existing(path)
    space = model.limits.workspace
    arrays = {"start": model.start} | {f"limits/{name}": getattr(model.limits, name) for name in _LIMITS}
    if space:
        arrays |= {"workspace/scale": space.scale, "workspace/offset": space.offset}
    for scorer in model.scorers:
        arrays |= {f"scorer/{scorer.name}/{name}": array for name, array in scorer.arrays.items()}
    for certifier in model.certifiers:
        arrays |= {f"certifier/{certifier.name}/{name}": array for name, array in certifier.arrays.items()}
    arrays |= {f"diagnosis/{name}": array for name, array in model.diagnosis.items()}
    arrays |= {f"guidance/{name}": array for name, array in (guidance or {}).items()}
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    names = tuple(scorer.name for scorer in model.scorers)
    floor, arms = (space.floor, space.arms) if space else (None, ())
    certifiers = tuple(certifier.name for certifier in model.certifiers)
    facts = _Header(FORMAT, provenance, model.layout, model.calibration, names, model.shadow, floor, arms, certifiers)
    header = msgspec.json.encode(facts).decode()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        with Path(folder, "gate").open("wb") as file:
            file.write(safetensors.numpy.save(arrays, {"contract_gateway": header, "digest": _digest(header, arrays)}))
            file.flush()
            os.fsync(file.fileno())
        path.touch(exist_ok=False)  # the name may have been taken meanwhile, and not every disk has hard links
        Path(file.name).replace(path)
    return read_gate(path)


def read_gate(path: str | Path) -> GateFile:
    path = Path(path).expanduser()
    if not path.is_file():
        raise Refusal(f"There is no gate file {path}. `contract-gateway fit` makes one.")
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a gate file.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            text = metadata["contract_gateway"]
            version = msgspec.json.decode(text, type=_Version).format
            if version > FORMAT:
                raise Refusal(f"{path} has format {version}, newer than this release's {FORMAT}. Upgrade to read it.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
        if _digest(text, arrays) != metadata["digest"]:
            raise Refusal(f"{path} was edited or damaged: its digest does not match. Copy or fit it again.")
        header = msgspec.json.decode(text, type=_Header)
        return GateFile(path, metadata["digest"], header.provenance, _model(header, arrays), under("guidance/", arrays))
    except (safetensors.SafetensorError, msgspec.MsgspecError, KeyError, TypeError, RecursionError) as error:
        raise Refusal(f"{path} is truncated, damaged or not a gate file ({error}). Copy or fit it again.") from None


def under(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _model(header: _Header, arrays: Mapping[str, NDArray[Any]]) -> GateModel:
    workspace = None if header.floor is None else Workspace(header.floor, header.arms, **under("workspace/", arrays))
    limits = Limits(**under("limits/", arrays), workspace=workspace)
    scorers = tuple(scorer_type(name)(header.layout, under(f"scorer/{name}/", arrays)) for name in header.scorers)
    certifiers = tuple(certifier_type(n)(header.layout, under(f"certifier/{n}/", arrays)) for n in header.certifiers)
    diagnosis = under("diagnosis/", arrays)
    model = GateModel(header.layout, limits, arrays["start"], scorers, header.shadow, certifiers, diagnosis)
    return model.lock(header.calibration)


def _digest(header: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
