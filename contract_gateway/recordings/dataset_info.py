"""A LeRobot dataset's `meta/` folder: its features, its episodes, and where their files are."""

import math
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from contract_gateway.contract.declaration import Size
from contract_gateway.recordings.files import reading
from contract_gateway.recordings.names import canonical_names
from contract_gateway.recordings.video import Clip
from safety_gate.errors import Refusal

INFO = "meta/info.json"
STATE, ACTION, CAMERA_PREFIX = "observation.state", "action", "observation.images."
ESTIMATE_PREFIX = "estimate."
SO_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
MAX_WIDTH = 4096  # entries in a state or an action
FETCH_AGAIN = "Fetch or copy the dataset again."

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(gt=0)]


class Feature(msgspec.Struct):
    dtype: str
    shape: tuple[int | None, ...] = ()
    names: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_depth(self) -> bool:
        details = (self.info or {}) | (self.video_info or {})
        return bool(details.get("is_depth_map") or details.get("video.is_depth_map"))

    @property
    def size(self) -> Size | None:
        """A picture's width and height. The names of its axes are often wrong, so the channels are found by size."""
        sides = self.shape[1:] if len(self.shape) == 3 and self.shape[-1] not in (1, 3, 4) else self.shape
        return (sides[1], sides[0]) if len(sides) >= 2 and sides[0] and sides[1] else None

    @property
    def width(self) -> int:
        return math.prod(side or 0 for side in self.shape)

    @property
    def entries(self) -> tuple[str, ...] | None:
        """A vector's canonical names, from a list, `{"motors": [...]}` or `{name: column}`. None if it has none."""
        names = self.names
        if isinstance(names, dict):
            by_column = all(isinstance(value, int) for value in names.values())
            names = sorted(names, key=names.__getitem__) if by_column else list(names.values())
        if not isinstance(names, list):
            return None
        flat = [str(name) for group in names for name in (group if isinstance(group, list) else [group])]
        return canonical_names(flat) if len(flat) == self.width else None


class Info(msgspec.Struct):
    codebase_version: str
    fps: Annotated[float, msgspec.Meta(gt=0)]
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: Positive = 1000
    robot_type: str | None = None
    storage_format: str | None = None


class _Listed(msgspec.Struct):
    episode_index: Count
    length: Count
    tasks: list[str] | str | None = None


@dataclass(frozen=True)
class Entry:
    """One episode. `offset` is its first row in `table`, going by the lengths of the episodes before it."""

    length: int
    task: str
    table: Path
    offset: int
    clips: dict[str, Clip]  # by feature key


def find_root(path: str | Path) -> Path:
    """The dataset's folder, or a Refusal that says what to pass instead."""
    root = Path(path).expanduser().absolute()
    with reading(root, "Pass the folder that holds meta/info.json."):
        if (root / INFO).exists():
            return root
        if not root.exists():
            raise Refusal(
                f"{path} does not exist. Pass the folder that holds {INFO}; "
                "LeRobot keeps its datasets in ~/.cache/huggingface/lerobot/USER/NAME."
            )
        near = [parent for parent in root.resolve().parents if (parent / INFO).exists()][:1]
        for pattern in (f"*/{INFO}", f"*/*/{INFO}"):
            near = near or sorted(info.parents[1] for info in islice(root.glob(pattern), 8))
    way_on = f"Pass {' or '.join(map(str, near))}." if near else "Pass the folder that holds meta/ and data/."
    raise Refusal(f"{path} is not a LeRobot dataset: it has no {INFO}. {way_on}")


def read_info(root: Path) -> Info:
    with reading(root / INFO, FETCH_AGAIN, msgspec.DecodeError):
        document = msgspec.json.decode((root / INFO).read_text("utf-8-sig"), type=dict[str, Any])
        version = str(document.get("codebase_version"))
        if not re.match(r"v?[23]\.", version):
            raise Refusal(f"{root} has format {version}. Convert it with LeRobot to v2.0, v2.1 or v3.0.")
        info = msgspec.convert(document, Info, strict=False)
    if info.storage_format not in (None, "lerobot", "parquet"):
        raise Refusal(f"{root} is stored as {info.storage_format}. Pass a copy in LeRobot's parquet and mp4 layout.")
    return info


def match_joints(info: Info) -> tuple[tuple[str, ...], list[int]]:
    """The action's joints, and the column of each in the state."""
    for key in (STATE, ACTION):
        if key not in info.features:
            raise Refusal(f"The dataset has no {key}, only {', '.join(info.features)}. Record {STATE} and {ACTION}.")
        if not 0 < info.features[key].width <= MAX_WIDTH:
            raise Refusal(f"{key} has shape {info.features[key].shape}, not 1 to {MAX_WIDTH} joints. Correct {INFO}.")
    state, action = info.features[STATE], info.features[ACTION]
    measured, commanded = state.entries, action.entries
    for key, names in ((STATE, measured), (ACTION, commanded)):
        if names and len(set(names)) < len(names):
            raise Refusal(f"{key} names a joint twice: {', '.join(names)}. Correct {INFO}.")
    if measured and commanded:
        if unmeasured := [joint for joint in commanded if joint not in measured]:
            raise Refusal(
                f"The action's {', '.join(unmeasured)} are not in the state ({', '.join(measured)}). "
                f"Actions must be joint targets; if they are, give both the same names in {INFO}."
            )
        return commanded, [measured.index(joint) for joint in commanded]
    if state.width != action.width:
        raise Refusal(f"The state has {state.width} entries and the action {action.width}. Name both in {INFO}.")
    so_arm = action.width == len(SO_JOINTS) and re.match(r"so[-_]?(10[01]|follower)", (info.robot_type or "").lower())
    unnamed = SO_JOINTS if so_arm else tuple(f"joint_{column}" for column in range(action.width))
    return commanded or measured or unnamed, list(range(action.width))


def read_entries(root: Path, info: Info) -> dict[int, Entry]:
    """Every episode, in order of index."""
    packed = info.codebase_version.lstrip("v").startswith("3")  # v3 packs many episodes into a file
    source = root / ("meta/episodes" if packed else "meta/episodes.jsonl")
    videos = [key for key, feature in info.features.items() if feature.dtype == "video"]
    entries: dict[int, Entry] = {}
    filled: dict[Path, int] = {}
    rows = _parquet_rows(source) if packed else _json_rows(source)
    try:
        listed = [(msgspec.convert(row, _Listed, strict=False), row) for row in rows]
        for episode, row in sorted(listed, key=lambda pair: pair[0].episode_index):
            index, length = episode.episode_index, episode.length
            if index in entries:
                raise ValueError(f"episode {index} is there twice")
            place = {"episode_index": index, "episode_chunk": index // info.chunks_size}
            table = _locate(root, info.data_path, _file_of(row, "data") if packed else place)
            clips = {}
            for key in videos:
                fields = _file_of(row, f"videos/{key}") if packed else place
                path = _locate(root, info.video_path or "", {**fields, "video_key": key})
                start = float(row[f"videos/{key}/from_timestamp"]) if packed else 0.0
                end = float(row.get(f"videos/{key}/to_timestamp", math.inf))
                clips[key] = Clip(path, start, end, length, info.fps)
            task = episode.tasks if isinstance(episode.tasks, str) else "; ".join(episode.tasks or ())
            entries[index] = Entry(length, task, table, filled.get(table, 0), clips)
            filled[table] = filled.get(table, 0) + length
    except Refusal:
        raise
    except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"{source} does not fit {INFO} ({type(error).__name__}: {error}). {FETCH_AGAIN}") from error
    if not entries:
        raise Refusal(f"{source} lists no episodes. Record some, or if there were some, fetch the dataset again.")
    return entries


def _json_rows(path: Path) -> list[dict[str, Any]]:
    with reading(path, FETCH_AGAIN, msgspec.DecodeError):
        return msgspec.json.Decoder(dict[str, Any]).decode_lines(path.read_text("utf-8-sig"))


def _parquet_rows(folder: Path) -> list[dict[str, Any]]:
    rows = []
    for path in sorted(folder.glob("*/[!.]*.parquet")):
        with reading(path, FETCH_AGAIN, pa.ArrowException), pq.ParquetFile(path) as file:
            wanted = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            rows += file.read(wanted).to_pylist()
    return rows


def _file_of(row: dict[str, Any], kind: str) -> dict[str, int]:
    return {field: int(row[f"{kind}/{field}"]) for field in ("chunk_index", "file_index")}


def _locate(root: Path, template: str, fields: dict[str, Any]) -> Path:
    if not re.fullmatch(r"(?:[^{}\0]|\{[a-z_]+(?::0?\d?d)?\})+", template):
        raise Refusal(f"{template!r} is not a path with fields like {{file_index:03d}}. Correct {root / INFO}.")
    # Judged by its text: the files of a Hugging Face snapshot are all symlinks that lead out of it.
    path = Path(template.format(**fields).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise Refusal(f"{path} lies outside the dataset. Correct the paths in {root / INFO}.")
    return root / path
