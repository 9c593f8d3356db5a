"""A LeRobot dataset's parquet files: an episode's states, actions, estimates and embedded pictures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from contract_gateway.contract.images import from_compressed
from contract_gateway.recordings.dataset_info import Entry
from contract_gateway.recordings.files import absence, reading
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Pixels

WAY_ON = "Fetch it again, or leave its episodes out with --episodes."
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class _Table:
    path: Path
    vectors: dict[str, Floats]  # by column
    length: int
    episodes: dict[int, Rows] | None  # None without an episode_index column


class Tables:
    """Each file's vectors are read once, so any order of episodes takes linear time."""

    def __init__(self, root: Path, widths: Mapping[str, int]) -> None:
        self._root = root
        self._widths = widths
        self._loaded: dict[Path, _Table] = {}

    def vectors(self, index: int, entry: Entry) -> dict[str, Floats]:
        """Fresh (T, width) copies, by column."""
        table, rows = self._find(index, entry)
        return {key: values[rows] for key, values in table.vectors.items()}

    def pictures(self, index: int, entry: Entry, key: str) -> Iterator[Pixels]:
        table, rows = self._find(index, entry)
        with reading(table.path, WAY_ON, pa.ArrowException), pq.ParquetFile(table.path) as file:
            if key not in file.schema_arrow.names:
                raise Refusal(f"{table.path} has no column {key}. Go on with --cameras a,b or --cameras none.")
            starts = np.cumsum([0] + [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
            group, column = -1, None
            for step, row in enumerate(rows):
                if column is None or not starts[group] <= row < starts[group + 1]:
                    group = int(np.searchsorted(starts, row, "right")) - 1
                    column = file.read_row_group(group, [key])[key]
                cell = column[int(row - starts[group])].as_py()
                data = cell.get("bytes") if isinstance(cell, dict) else cell
                try:
                    yield from_compressed(data if isinstance(data, bytes) else b"")
                except Refusal as error:
                    raise Refusal(f"{table.path}, {key}, episode {index}, step {step}: {error}. {WAY_ON}") from error

    def _find(self, index: int, entry: Entry) -> tuple[_Table, Rows]:
        # Merged and edited datasets can name the wrong file. LeRobot reads all files as one and never notices.
        table = self._load(self._homes.get(index, entry.table) if absence(entry.table) else entry.table)
        if table.episodes is not None and index not in table.episodes:
            table = self._load(self._homes.get(index, table.path))
        if table.episodes is None:
            rows = np.arange(entry.offset, min(entry.offset + entry.length, table.length))
        else:
            rows = table.episodes.get(index, np.arange(0))
        if len(rows) != entry.length:
            raise Refusal(f"{table.path} has {len(rows)} rows of episode {index}, not {entry.length}. {WAY_ON}")
        return table, rows

    @cached_property
    def _homes(self) -> dict[int, Path]:
        homes: dict[int, Path] = {}
        for path in sorted(self._root.glob("data/*/*.parquet")):
            try:
                homes.update(dict.fromkeys(self._load(path).episodes or (), path))
            except Refusal:
                continue  # reported when one of its own episodes is asked for
        return homes

    def _load(self, path: Path) -> _Table:
        if path not in self._loaded:
            with reading(path, WAY_ON, pa.ArrowException), pq.ParquetFile(path) as file:
                present = file.schema_arrow.names
                if lacking := [key for key in self._widths if key not in present]:
                    raise ValueError(f"no column {' or '.join(lacking)}")
                indices = [key for key in ("episode_index", "frame_index") if key in present]
                table = file.read([*self._widths, *indices], use_threads=False)
                vectors = {key: _matrix(table, key, width) for key, width in self._widths.items()}
                order = {key: _matrix(table, key, 1)[:, 0] for key in indices}
                self._loaded[path] = _Table(path, vectors, len(table), _episode_rows(order))
        return self._loaded[path]


def _episode_rows(columns: dict[str, Floats]) -> dict[int, Rows] | None:
    if "episode_index" not in columns:
        return None
    rows = np.lexsort(list(columns.values())[::-1])
    indices, starts = np.unique(columns["episode_index"][rows], return_index=True)
    return dict(zip(map(int, indices), np.split(rows, starts[1:]), strict=False))


def _matrix(table: Any, key: str, width: int) -> Floats:
    """A column of numbers or of lists of numbers as (rows, width). Nulls become NaN."""
    column = table[key].combine_chunks()
    filled = _numbers(column.is_valid()) == 1
    if pa.types.is_nested(column.type):
        if (_numbers(column.value_lengths())[filled] != width).any():
            raise ValueError(f"{key} does not have the {width} entries that meta/info.json gives it")
        values = _numbers(column.flatten())
    else:
        values = _numbers(column)[filled]
    matrix = np.full((len(column), width), np.nan)
    matrix[filled] = values.reshape(int(filled.sum()), width)
    return matrix


def _numbers(array: Any) -> Floats:
    array = array.cast(pa.float64())
    if array.null_count or not len(array):
        return np.asarray(array.to_numpy(zero_copy_only=False), np.float64)
    # `to_numpy` imports pandas where it is installed, which takes longer than reading a dataset.
    return np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
