"""What the adapters for other projects' policy servers share."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contract_gateway.config import PolicySection
from contract_gateway.recordings.dataset import Dataset
from safety_gate.errors import Refusal

MAX_REPLY = 1 << 22  # bytes: far more than the longest chunk that the gate takes
# Anything that a reply in the wrong form raises on its way to an array.
MALFORMED = (ValueError, TypeError, LookupError, EOFError, MemoryError, RecursionError)


def training_data(section: PolicySection) -> tuple[Dataset, str]:
    """A server does not say what it was trained on, so the user names that. Returns it and the instruction."""
    if section.data is None:
        raise Refusal(f"{section.source} needs the dataset that it was trained on: --data, or `policy: data:`.")
    if section.optional:
        raise Refusal(f"A served policy cannot act without a camera. Take {section.optional[0]} out of `optional`.")
    dataset = Dataset(Path(section.data))
    tasks = list(dict.fromkeys(map(dataset.task, dataset.indices)))
    if not section.task and (len(tasks) != 1 or not tasks[0]):
        raise Refusal(f"Give the instruction with --task, or `policy: task:`. The dataset has {tasks[:8]}.")
    return dataset, section.task or tasks[0]


def api_key() -> str | None:
    """From the environment, since configs are copied into recordings."""
    return os.environ.get("CONTRACT_GATEWAY_SERVER_KEY") or None


def numbers(data: bytes, dtype: str, shape: list[int]) -> NDArray[Any]:
    """Only plain numbers are read: other types are where these encodings hide pickles."""
    if not isinstance(dtype, str) or np.dtype(dtype).kind not in "fiu":
        raise ValueError(f"an array has the type {dtype!r:.40}, which is no number's")
    return np.frombuffer(data, dtype).reshape(shape)
