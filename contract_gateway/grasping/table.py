"""The table of (observation, action, outcome), in memory and as Parquet. docs/outcome.md gives its columns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from contract_gateway.recordings.files import reading
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Mask
from safety_gate.outcome.packet import Singles

VIEW = "observation."
OUTCOMES = ("success", "margin", "slip")
MAX_VALUES = 1 << 28  # in the whole file
MAX_ATTEMPTS, MAX_VIEWS, MAX_WIDTH = 64, 8, 8192  # in a scene; and values in an observation or action
LARGEST = 1e9  # its square still fits a float32


@dataclass(frozen=True)
class Table:
    """S scenes of up to N attempts. An attempt that was not made has NaN outcomes, as has an unmeasured one."""

    views: tuple[str, ...]
    observations: Singles  # (S, views, F)
    actions: Floats  # (S, N, A)
    outcomes: Floats  # (S, N, 3), as in OUTCOMES

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, scenes: slice | NDArray[np.int64]) -> "Table":
        return Table(self.views, self.observations[scenes], self.actions[scenes], self.outcomes[scenes])

    @property
    def tried(self) -> Mask:
        return ~np.isnan(self.outcomes[..., 0])

    @property
    def success(self) -> Mask:
        return self.outcomes[..., 0] > 0


def write_table(path: Path, table: Table) -> None:
    def lists(rows: Floats | Singles) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])

    scenes = np.nonzero(table.tried)[0]
    columns = {"scene": scenes, "action": lists(table.actions[table.tried])}
    columns |= {VIEW + view: lists(table.observations[scenes, at]) for at, view in enumerate(table.views)}
    columns |= dict(zip(OUTCOMES, table.outcomes[table.tried].T, strict=True))
    with path.open("xb") as file:
        pq.write_table(pa.table(columns), file, compression="zstd")


def read_table(path: Path) -> Table:
    """Scenes keep the order in which they first appear."""
    with reading(path, "Give a Parquet table of attempts.", pa.ArrowException), pq.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.column(at).num_values for group in groups for at in range(group.num_columns)) > MAX_VALUES:
            raise Refusal(f"{path} has over {MAX_VALUES} values. Use fewer scenes or shorter observations.")
        rows = file.read()
    try:
        return _table(rows)
    except (Refusal, pa.ArrowException) as error:
        raise Refusal(f"{path}: {error}") from None


def _table(rows: pa.Table) -> Table:
    names = rows.column_names
    views = [name for name in names if name.startswith(VIEW)]
    if not ({"scene", "action", "success"} <= set(names) and 0 < len(views) <= MAX_VIEWS and len(rows)):
        wanted = f"scene, action, success and 1 to {MAX_VIEWS} named {VIEW}NAME"
        raise Refusal(f"it needs rows with the columns {wanted}, and has {len(rows)} with {', '.join(names)}.")
    if len(set(names)) < len(names) or any("\n" in view for view in views) or rows["scene"].null_count:
        raise Refusal("each column needs a one-line name of its own, and each row a scene.")
    scene = pc.index_in(rows["scene"], pc.unique(rows["scene"])).to_numpy()
    order, counts = np.argsort(scene, kind="stable"), np.bincount(scene)
    if counts.max() > MAX_ATTEMPTS:
        raise Refusal(f"one scene has {counts.max()} attempts, and the limit is {MAX_ATTEMPTS}. Leave some out.")
    starts = np.cumsum(counts) - counts
    seen = [_vectors(rows, view, np.float32) for view in views]
    for view, values in zip(views, seen, strict=True):
        if values.shape != seen[0].shape:
            raise Refusal(f"{view} has {values.shape[1]} values and {views[0]} {seen[0].shape[1]}. Pad the shorter.")
        _require(view, (values == values[order[starts]][scene]).all(axis=1), "the same as in its scene's first row")

    absent = np.full(len(rows), np.nan)
    found = [_cast(rows, name, pa.float64(), "numbers").to_numpy() if name in names else absent for name in OUTCOMES]
    _require("success", np.isin(found[0], (0, 1)), "0 or 1")
    _require("margin", ~(np.abs(found[1]) > LARGEST), "finite or null")
    _require("slip", ~((found[2] < 0) | (found[2] > LARGEST)), "zero or more, or null")
    tried = _vectors(rows, "action", np.float64)
    if len(counts) * int(counts.max()) * tried.shape[1] > MAX_VALUES:
        raise Refusal(f"with {counts.max()} attempts in one scene it is too large. Leave out some of that scene's.")
    actions = np.repeat(tried[order[starts]][:, None], counts.max(), axis=1)
    outcomes = np.full((len(counts), counts.max(), 3), np.nan)
    slots = scene[order], np.arange(len(rows)) - starts[scene[order]]
    actions[slots], outcomes[slots] = tried[order], np.transpose(found)[order]
    observations = np.stack([values[order[starts]] for values in seen], axis=1)
    return Table(tuple(view.removeprefix(VIEW) for view in views), observations, actions, outcomes)


def _vectors(rows: pa.Table, name: str, kind: type) -> NDArray[np.floating]:
    column = _cast(rows, name, pa.large_list(pa.from_numpy_dtype(kind)), "lists of numbers")
    lengths = pc.list_value_length(column).to_numpy()
    _require(
        name, (lengths == lengths[0]) & (lengths > 0) & (lengths <= MAX_WIDTH), f"1 to {MAX_WIDTH} values, as row 0"
    )
    values: NDArray[np.floating] = pc.list_flatten(column).to_numpy().reshape(len(rows), -1)
    _require(name, (np.abs(values) <= LARGEST).all(axis=1), "finite numbers")
    return values


def _cast(rows: pa.Table, name: str, kind: pa.DataType, wanted: str) -> pa.ChunkedArray:
    try:
        return rows[name].cast(kind, safe=False)
    except pa.ArrowException:
        raise Refusal(f"{name} must be {wanted}, not {rows[name].type}.") from None


def _require(name: str, good: Mask, wanted: str) -> None:
    if not good.all():
        raise Refusal(f"{name} in row {good.argmin()} must be {wanted}. Correct or remove that row.")
