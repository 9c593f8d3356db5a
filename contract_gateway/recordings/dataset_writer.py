"""Writing a LeRobot v3.0 dataset, one step at a time, without LeRobot."""

import json
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from contract_gateway.contract.declaration import Size
from contract_gateway.recordings.dataset_info import ACTION, CAMERA_PREFIX, ESTIMATE_PREFIX, INFO, STATE
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
INDEX_COLUMNS = ("frame_index", "episode_index", "index", "task_index")
# Training reads frames at random, so key frames are close together.
ENCODER = {"preset": "ultrafast", "crf": "20", "g": "10"}
LEVELS = np.arange(256) / 255

Summary = dict[str, Any]


class DatasetWriter:
    """A context manager. Each episode has its own files, so an error or Ctrl-C keeps every episode that was ended.

    Steps after the last `end_episode` are dropped. `joints` are stored as LeRobot's robots name them, `NAME.pos`.
    `estimates` gives the size of each estimated channel, which is stored as the column `estimate.NAME`.
    """

    def __init__(
        self,
        folder: str | Path,
        joints: Sequence[str],
        rate: float,
        cameras: Mapping[str, Size],
        estimates: Mapping[str, int] | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if not 0 < rate <= 1000:
            raise Refusal(f"A dataset cannot have {rate} steps a second. Give a rate above 0, up to 1000.")
        for name, (width, height) in cameras.items():
            if not name or set(name) & set("/\\\0"):
                raise Refusal(f"LeRobot cannot store a camera named {name!r}. Give it a name without slashes.")
            if width % 2 or height % 2 or min(width, height) <= 0:
                raise Refusal(f"Camera {name} is {width}x{height}, and video needs even sides. Resize it.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise Refusal(f"{self.folder} is not empty, and nothing is overwritten. Name a new folder.")
            (self.folder / "meta").mkdir()  # claims the folder against a second writer
        except OSError as error:
            raise Refusal(f"Cannot make a dataset in {self.folder}: {error.strerror}. Name a new folder.") from error
        self._joints, self._cameras = tuple(joints), dict(cameras)
        self._rate = int(rate) if rate == int(rate) else rate
        self._estimates = {name: size for name, size in (estimates or {}).items() if size}
        self._steps: list[dict[str, NDArray[np.float32]]] = []
        self._videos: dict[str, _Video] = {}
        self._episodes: list[dict[str, Any]] = []
        self._columns: list[dict[str, NDArray[Any]]] = []
        self._histograms = {name: np.zeros((3, 256)) for name in cameras}
        self._tasks: dict[str, int] = {}
        self._total = 0

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(
        self,
        state: ArrayLike,
        action: ArrayLike,
        frames: Mapping[str, Pixels],
        features: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """One step: (J,) positions and targets, and a (height, width, 3) RGB picture from every camera.

        An estimate that is not in `features` is stored as NaN, which stands for no evidence.
        """
        if not np.shape(state) == np.shape(action) == (len(self._joints),):
            raise Refusal(f"A state {np.shape(state)} and an action {np.shape(action)} are not {self._joints}.")
        for name, (width, height) in self._cameras.items():
            if name not in frames or frames[name].shape != (height, width, 3) or frames[name].dtype != np.uint8:
                raise Refusal(f"Step {len(self._steps)} has no {width}x{height} 8-bit RGB picture from {name}.")
        step = {ACTION: np.array(action, np.float32), STATE: np.array(state, np.float32)}
        for name, width in self._estimates.items():
            values = step[ESTIMATE_PREFIX + name] = np.array((features or {}).get(name, [np.nan] * width), np.float32)
            if values.shape != (width,):
                raise Refusal(
                    f"The estimate {name} has shape {values.shape} at step {len(self._steps)}, not ({width},)."
                )
        for name, size in self._cameras.items():
            if name not in self._videos:
                self._videos[name] = _Video(self._path(VIDEO_PATH, video_key=CAMERA_PREFIX + name), size, self._rate)
            self._videos[name].add(frames[name])
        self._steps.append(step)

    def end_episode(self, task: str) -> None:
        if not self._steps:
            raise Refusal("An episode needs at least one step. Call add first.")
        length = len(self._steps)
        frames = np.arange(length)
        columns: dict[str, NDArray[Any]] = {
            **{key: np.array([step[key] for step in self._steps]) for key in self._steps[0]},
            "timestamp": (frames / self._rate).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(length, len(self._episodes)),
            "index": self._total + frames,
            "task_index": np.full(length, self._tasks.setdefault(task, len(self._tasks))),
        }
        row: dict[str, Any] = {"episode_index": len(self._episodes), "tasks": [task], "length": length}
        row |= {"dataset_from_index": self._total, "dataset_to_index": self._total + length}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        row |= {f"data/{field}": value for field, value in self._place().items()}
        stats = {key: _summary(values) for key, values in columns.items()}
        for name, video in self._videos.items():
            video.close()
            span = {**self._place(), "from_timestamp": 0.0, "to_timestamp": length / self._rate}
            row |= {f"videos/{CAMERA_PREFIX}{name}/{field}": value for field, value in span.items()}
            stats[CAMERA_PREFIX + name] = _picture_summary(video.histogram, length)
            self._histograms[name] += video.histogram
        row |= {f"stats/{key}/{name}": value for key, summary in stats.items() for name, value in summary.items()}
        pq.write_table(pa.table({key: _arrow(values) for key, values in columns.items()}), self._path(DATA_PATH))
        self._episodes.append(row)
        self._columns.append(columns)
        self._total += length
        self._steps, self._videos = [], {}

    def close(self) -> None:
        """Write `meta/`, with info.json last: a folder that has it is whole."""
        for video in self._videos.values():
            video.close()
            video.path.unlink(missing_ok=True)
        self._steps, self._videos = [], {}
        if not self._episodes:  # leave the folder empty, so that a second try can use it
            for path in sorted(self.folder.rglob("*"), reverse=True):
                if path.is_dir() and not any(path.iterdir()):
                    path.rmdir()
            return
        meta = self.folder / "meta"
        (meta / "episodes/chunk-000").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(self._episodes), meta / "episodes/chunk-000/file-000.parquet")
        # LeRobot reads the tasks with pandas, and expects their text as the index.
        index = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"}
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": [{**index, "metadata": None}]}
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        pq.write_table(pa.table(tasks, metadata={"pandas": json.dumps(pandas)}), meta / "tasks.parquet")
        stats = {key: _summary(np.concatenate([part[key] for part in self._columns])) for key in self._columns[0]}
        for name, histogram in self._histograms.items():
            stats[CAMERA_PREFIX + name] = _picture_summary(histogram, self._total)
        (meta / "stats.json").write_text(json.dumps(stats, indent=4))
        (self.folder / INFO).write_text(json.dumps(self._info(), indent=4))

    def _place(self) -> dict[str, int]:
        chunk, file = divmod(len(self._episodes), FILES_PER_CHUNK)
        return {"chunk_index": chunk, "file_index": file}

    def _path(self, template: str, **fields: str) -> Path:
        path = self.folder / template.format(**self._place(), **fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _info(self) -> dict[str, Any]:
        names = [joint.removesuffix(".pos") + ".pos" for joint in self._joints]
        features: dict[str, Any] = {
            key: {"dtype": "float32", "shape": [len(names)], "names": names} for key in (ACTION, STATE)
        }
        for name, (width, height) in self._cameras.items():
            video = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p", "fps": self._rate}
            details = {f"video.{key}": value for key, value in video.items()}
            features[CAMERA_PREFIX + name] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {**details, "video.channels": 3, "is_depth_map": False, "has_audio": False},
            }
        for name, size in self._estimates.items():
            features[ESTIMATE_PREFIX + name] = {"dtype": "float32", "shape": [size], "names": None}
        features["timestamp"] = {"dtype": "float32", "shape": [1], "names": None}
        features |= {key: {"dtype": "int64", "shape": [1], "names": None} for key in INDEX_COLUMNS}
        return {
            "codebase_version": "v3.0",
            "robot_type": "so_follower",
            "total_episodes": len(self._episodes),
            "total_frames": self._total,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._rate,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self._cameras else None,
            "features": features,
        }


class _Video:
    """One episode of one camera, with a (3, 256) histogram of a sample of its pixels."""

    def __init__(self, path: Path, size: Size, rate: float) -> None:
        self.path = path
        self.histogram = np.zeros((3, 256))
        self._container = av.open(str(path), "w")
        self._stream = self._container.add_stream("libx264", Fraction(rate).limit_denominator(1001), ENCODER)
        self._stream.width, self._stream.height = size
        self._stream.pix_fmt = "yuv420p"
        self._count = 0

    def add(self, picture: Pixels) -> None:
        if self._count % 10 == 0:
            self.histogram += [np.bincount(picture[::4, ::4, channel].ravel(), minlength=256) for channel in range(3)]
        frame = av.VideoFrame.from_ndarray(cast(Pixels, cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)), "yuv420p")
        frame.pts = self._count
        self._count += 1
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        if self._count:
            self._count = 0
            self._container.mux(self._stream.encode(None))
        self._container.close()


QUANTILES = {f"q{percent:02d}": percent / 100 for percent in (1, 10, 50, 90, 99)}


def _arrow(values: NDArray[Any]) -> Any:
    if values.ndim == 1 or values.shape[1] == 1:  # LeRobot stores a feature of shape [1] as a scalar
        return pa.array(values.ravel())
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def _summary(values: NDArray[Any]) -> Summary:
    """LeRobot's statistics of each column. NaN is skipped, since it would spread to all normalised data."""
    columns = [column[np.isfinite(column)] for column in values.reshape(len(values), -1).T.astype(np.float64)]
    columns = [column if column.size else np.zeros(1) for column in columns]
    summary: Summary = {name: [float(getattr(c, name)()) for c in columns] for name in ("min", "max", "mean", "std")}
    quantiles = np.array([np.quantile(column, list(QUANTILES.values())) for column in columns])
    return {**summary, "count": [len(values)], **dict(zip(QUANTILES, quantiles.T.tolist(), strict=True))}


def _picture_summary(histogram: NDArray[np.float64], count: int) -> Summary:
    """The same for pictures: per channel, from 0 to 1, in shape (3, 1, 1)."""
    shares = histogram / histogram.sum(axis=1, keepdims=True)
    mean = shares @ LEVELS
    figures = {
        "min": LEVELS[(shares > 0).argmax(axis=1)],
        "max": LEVELS[::-1][(shares[:, ::-1] > 0).argmax(axis=1)],
        "mean": mean,
        "std": np.sqrt((shares * (LEVELS - mean[:, None]) ** 2).sum(axis=1)),
        **{name: LEVELS[(shares.cumsum(axis=1) >= share).argmax(axis=1)] for name, share in QUANTILES.items()},
    }
    return {name: values.reshape(3, 1, 1).tolist() for name, values in figures.items()} | {"count": [count]}
