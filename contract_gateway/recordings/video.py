"""Decoding a stretch of a video to RGB frames or to the gate's thumbnails."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from cv2.typing import MatLike

from contract_gateway.contract.images import thumbnail
from contract_gateway.recordings.files import absence, reading
from safety_gate.errors import Refusal
from safety_gate.layout import THUMBNAIL, Pixels

ROWS, COLUMNS, _ = THUMBNAIL
BATCH = 256  # frames in a row: a decoder and a gate that take turns at every frame empty each other's caches
WAY_ON = "Fetch it again, or leave it out with --episodes, --cameras a,b or --cameras none."

BT601_TAGS = (2, 5, 6)  # FFmpeg's unspecified, BT.470BG and SMPTE 170M
BT601 = np.array([[1.164383, 0, 1.596027], [1.164383, -0.391762, -0.812968], [1.164383, 2.017232, 0]])
# Each halving in bytes rounds ties up, which adds 1/8 on average; OpenCV's conversion to bytes rounds to nearest.
YUV_TO_RGB = np.column_stack([BT601, -BT601 @ (np.array([16, 128, 128]) + np.array([2, 1, 1]) / 8)])


@dataclass(frozen=True)
class Clip:
    """`count` frames between two times of a video, in seconds."""

    path: Path
    start: float
    end: float
    count: int
    rate: float

    def frames(self) -> Iterator[Pixels]:
        """(height, width, 3) RGB pictures."""
        converter = VideoReformatter()
        return (_rgb(frame, converter) for frame in self._decode())

    def views(self) -> Iterator[tuple[Pixels, bool]]:
        """Each frame's thumbnail, and whether the full frame differs from the one before."""
        converter = VideoReformatter()
        views = mark_changes(_view(frame, converter) for frame in self._decode())
        while batch := list(islice(views, BATCH)):
            yield from batch

    def _decode(self) -> Iterator[av.VideoFrame]:
        slack = 0.5 / self.rate
        found = 0
        with reading(self.path, WAY_ON, av.FFmpegError, IndexError), _open(self.path) as container:
            stream = container.streams.video[0]
            if self.start and stream.time_base:
                container.seek(int((self.start + slack) / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                if found == self.count or frame.time > self.end - slack:
                    break
                if frame.time > self.start - slack:
                    found += 1
                    yield frame
        if found < self.count:
            raise Refusal(f"{self.path} has {found} of the {self.count} frames due from {self.start:g} s. {WAY_ON}")


def mark_changes(views: Iterable[tuple[Pixels, list[Pixels]]]) -> Iterator[tuple[Pixels, bool]]:
    """(thumbnail, changed) for each (thumbnail, full planes). Planes are compared only if the thumbnails match."""
    last: bytes | None = None
    before: list[Pixels] = []
    for small, planes in views:
        key = small.tobytes()
        yield small, key != last or not all(map(np.array_equal, planes, before))
        last, before = key, planes


def defect(path: Path) -> str | None:
    """Why a video cannot be opened, or None. A recording that was interrupted leaves such a file."""
    if reason := absence(path):
        return reason
    try:
        with _open(path) as container:
            streams = len(container.streams.video)
    except av.FFmpegError:
        return "damaged or cut off"
    return None if streams else "without a video stream"


def _open(path: Path) -> av.container.InputContainer:
    # Naming the format keeps a playlist in disguise from making FFmpeg open other files or addresses.
    return av.open(str(path), options={"format_whitelist": "mov,matroska,avi"})


def _is_plain(frame: av.VideoFrame) -> bool:
    """Whether the frame is limited-range BT.601 4:2:0, as LeRobot writes it."""
    even = not (frame.width % 2 or frame.height % 2)
    limited = frame.color_range != ColorRange.JPEG
    return even and limited and frame.format.name == "yuv420p" and frame.colorspace in BT601_TAGS


def _rgb(frame: av.VideoFrame, converter: VideoReformatter) -> Pixels:
    if _is_plain(frame):  # FFmpeg's own conversion truncates, and comes out one level darker than the camera saw
        return cast(Pixels, cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420))
    # PyAV heeds a frame's matrix and range only when they are spelt out and differ from the target's.
    full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
    converted = converter.reformat(
        frame,
        format="rgb24",
        dst_colorspace=Colorspace.ITU601,
        src_color_range=ColorRange.JPEG if full else ColorRange.MPEG,
        dst_color_range=ColorRange.JPEG,
    )
    return np.ascontiguousarray(converted.to_ndarray(), np.uint8)


def _view(frame: av.VideoFrame, converter: VideoReformatter) -> tuple[Pixels, list[Pixels]]:
    """The thumbnail and the full planes. Averaging commutes with the colour matrix, so only 1200 pixels need it."""
    if frame.height % (4 * ROWS) or frame.width % (4 * COLUMNS) or not _is_plain(frame):
        picture = _rgb(frame, converter)
        return thumbnail(picture), [picture]
    planes = [
        np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]
        for plane in frame.planes
    ]
    means = cv2.merge([_block_means(plane) for plane in (_halved(planes[0]), *planes[1:])])
    return cast(Pixels, cv2.convertScaleAbs(np.maximum(cv2.transform(means, YUV_TO_RGB), 0))), planes


def _halved(plane: MatLike) -> MatLike:
    return cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _block_means(plane: MatLike) -> MatLike:
    # OpenCV's area filter is vectorised for a factor of two only. Past the first halving, floats spare the rounding.
    means: MatLike = _halved(plane).astype(np.float32)
    while not (means.shape[0] % (2 * ROWS) or means.shape[1] % (2 * COLUMNS)):
        means = _halved(means)
    return means if means.shape == (ROWS, COLUMNS) else cv2.resize(means, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)
