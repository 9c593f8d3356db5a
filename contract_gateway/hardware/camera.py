"""A V4L2 camera, or a video file played as one. Times are seconds on `time.monotonic`."""

import math
import time
from pathlib import Path
from typing import NamedTuple, cast

import cv2

from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

BUFFERS = 4  # frames that the driver keeps, OpenCV's default
PLAUSIBLE_AGE = 1.0  # s; a frame that has only just arrived and is stamped older was stamped on another clock
RETRY = 0.25  # s between attempts to reopen


class Frame(NamedTuple):
    """Either (height, width, 3) RGB pixels and their capture time, or an error and its time."""

    pixels: Pixels | None
    time: float
    error: str = ""


class Camera:
    """`device` is a V4L2 number or path, or a video file. `size` is (width, height); `rate` is frames a second.

    MJPG is asked for because two uncompressed cameras do not fit on one USB 2 bus. A device without it keeps its own.
    """

    def __init__(self, device: str | int, size: tuple[int, int], rate: float, fourcc: str = "MJPG") -> None:
        if not 0 < rate <= 1000 or not all(0 < side <= 16384 for side in size) or len(fourcc) != 4:
            raise Refusal(
                f"Camera {device} cannot be {size[0]}x{size[1]} {fourcc} at {rate} Hz. "
                "Give a mode that `v4l2-ctl --list-formats-ext` lists."
            )
        self._path = Path(f"/dev/video{device}" if str(device).isdecimal() else str(device)).expanduser()
        self._size, self._rate, self._fourcc = (size[0], size[1]), rate, fourcc
        self._source: _Device | _Video | None = None
        self._retry_at = -math.inf
        if error := self.read().error:
            raise Refusal(error)

    def read(self) -> Frame:
        """Waits for a new frame. Never raises: after a failure, each call tries to reopen the device."""
        try:
            source = self._source = self._source or self._open()
            for _ in range(3):  # one torn JPEG is no reason to reopen
                captured = source.grab()
                found, picture = source.capture.retrieve()
                if found:
                    break
            else:
                raise Refusal(f"Camera {self._path} gives frames that cannot be decoded. Check its USB cable.")
            if (picture.shape[1], picture.shape[0]) != self._size:
                raise Refusal(
                    f"Camera {self._path} gives {picture.shape[1]}x{picture.shape[0]}, not "
                    f"{self._size[0]}x{self._size[1]}. Ask for a size that it has (`v4l2-ctl --list-formats-ext`)."
                )
            return Frame(cast(Pixels, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)), captured)
        except (Refusal, OSError, cv2.error) as error:
            self.close()  # an unplugged camera gets its name back only once we let go of it
            self._retry_at = time.monotonic() + RETRY
            return Frame(None, time.monotonic(), str(error))

    def close(self) -> None:
        if self._source is not None:
            self._source.capture.release()
            self._source = None

    def _open(self) -> "_Device | _Video":
        time.sleep(max(0.0, self._retry_at - time.monotonic()))
        if self._path.is_file():
            return _Video(self._path)
        if self._path.is_char_device():
            return _Device(self._path, self._size, self._rate, self._fourcc)
        raise Refusal(f"No camera or video file at {self._path}. Check its USB cable, and look in /dev/v4l/by-path.")


class _Device:
    def __init__(self, path: Path, size: tuple[int, int], rate: float, fourcc: str) -> None:
        self.capture = cv2.VideoCapture(str(path), cv2.CAP_V4L2)
        if not self.capture.isOpened():
            raise Refusal(f"Cannot open camera {path}. Close any program that uses it, and join the video group.")
        self.capture.set(cv2.CAP_PROP_BUFFERSIZE, BUFFERS)
        self.capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*fourcc))  # first: it decides the sizes on offer
        self.capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        self.capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        self.capture.set(cv2.CAP_PROP_FPS, rate)
        self._path, self._period = path, 1 / rate
        self._stamp = -math.inf

    def grab(self) -> float:
        """Takes a new frame and returns its capture time. The driver serves its oldest first, so those are skipped."""
        for _ in range(BUFFERS + 1):
            asked = time.monotonic()
            if not self.capture.grab():
                raise Refusal(f"Camera {self._path} gives no frames. Check its USB cable, or try another USB port.")
            arrived = time.monotonic()
            # OpenCV passes on the V4L2 buffer's timestamp, which most drivers take from the monotonic clock.
            previous, self._stamp = self._stamp, self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            stamped = self._stamp > previous and 0 <= arrived - self._stamp < PLAUSIBLE_AGE
            # A frame takes up to one period to cross the cable.
            young = stamped and arrived - self._stamp < 2 * self._period
            awaited = arrived - asked > self._period / 4
            if young or awaited:
                break
        return self._stamp if stamped else arrived


class _Video:
    """Plays in a loop at the file's own rate, and goes on playing while nobody looks."""

    def __init__(self, path: Path) -> None:
        self.capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        self._rate = self.capture.get(cv2.CAP_PROP_FPS)
        self._length = int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT))
        if not self._rate > 0 or self._length < 1:
            raise Refusal(f"{path} is not a video that OpenCV can play. Give an MJPEG or H.264 file, or a camera.")
        self._path, self._start = path, time.monotonic()
        self._next = 0

    def grab(self) -> float:
        due = max(self._next, int((time.monotonic() - self._start) * self._rate))
        if due != self._next or due % self._length == 0:
            self.capture.set(cv2.CAP_PROP_POS_FRAMES, due % self._length)
        if not self._path.exists() or not self.capture.grab():
            raise Refusal(f"The video {self._path} is gone or cannot be decoded. Give a whole MJPEG or H.264 file.")
        self._next = due + 1
        captured = self._start + due / self._rate
        time.sleep(max(0.0, captured - time.monotonic()))
        return captured
