"""An outcome model on disk: its own safetensors file, or the certifier in a gate file."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from contract_gateway.recordings.files import reading
from contract_gateway.recordings.gate_file import MAX_BYTES, GateFile, read_gate
from safety_gate.errors import Refusal
from safety_gate.outcome.certifier import OutcomeCertifier
from safety_gate.outcome.model import OutcomeModel
from safety_gate.scorers.base import Arrays

DIGEST = "outcome_model_1"  # the header's key, which also gives the format


def write_model(path: Path, model: OutcomeModel) -> None:
    arrays = {name: np.array(array, order="C") for name, array in model.arrays.items()}
    with path.open("xb") as file:
        file.write(safetensors.numpy.save(arrays, {DIGEST: _digest(arrays)}))


def read_model(path: Path) -> OutcomeModel:
    way_on = "Give a file that `contract-gateway outcome` wrote."
    with reading(path, way_on, safetensors.SafetensorError, TypeError), safetensors.safe_open(path, "numpy") as file:
        digest = (file.metadata() or {}).get(DIGEST)
        if digest is None or path.stat().st_size > MAX_BYTES:
            return certifier_of(read_gate(path)).model
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    if _digest(arrays) != digest:
        raise Refusal(f"{path} was edited or damaged: its digest does not match. Copy or train it again.")
    return OutcomeModel(arrays)


def certifier_of(gate: GateFile) -> OutcomeCertifier:
    for certifier in gate.model.certifiers:
        if isinstance(certifier, OutcomeCertifier):
            return certifier
    raise Refusal(f"{gate.path} has no outcome model in it. `contract-gateway outcome lock` makes a gate that has.")


def _digest(arrays: Arrays) -> str:
    return hashlib.sha256(safetensors.numpy.save(dict(arrays))).hexdigest()
