"""The camera on video files, and on an emulated V4L2 driver. Both run on a clock that only sleeping moves."""

import cv2
import numpy as np
import pytest

from contract_gateway.hardware import camera
from contract_gateway.hardware.camera import Camera
from safety_gate.errors import Refusal

SIZE = (64, 48)


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(camera, "time", Clock())
    return camera.time


@pytest.fixture
def video(tmp_path):
    """One second at 20 Hz, red, with each frame's number in its green."""
    path = tmp_path / "clip é.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 20, SIZE)
    for index in range(20):
        writer.write(np.full((48, 64, 3), (0, 10 * index, 250), np.uint8))
    writer.release()
    return path


def number(frame):
    return round(frame.pixels[..., 1].mean() / 10)


def test_a_video_plays_in_rgb_at_its_own_rate_in_a_loop(video, clock):
    source = Camera(str(video), SIZE, 20)
    frames = [source.read() for _ in range(25)]
    assert [number(frame) for frame in frames] == [*range(1, 20), *range(6)]
    np.testing.assert_allclose(np.diff([frame.time for frame in frames]), 0.05)
    np.testing.assert_allclose(frames[19].pixels[0, 0], (250, 0, 0), atol=5)
    assert frames[-1].time == pytest.approx(clock.now)


def test_a_slow_reader_gets_the_videos_newest_frame(video, clock):
    source = Camera(str(video), SIZE, 20)
    clock.sleep(3600.62)
    frame = source.read()
    assert number(frame) == 12 and clock.now - frame.time == pytest.approx(0.02)


def test_an_unplugged_camera_is_an_error_until_it_is_back(video, clock):
    source = Camera(str(video), SIZE, 20)
    away = video.rename(video.with_name("away"))
    frames = [source.read() for _ in range(3)]
    assert all(frame.pixels is None and video.name in frame.error for frame in frames)
    assert frames[2].time - frames[1].time == pytest.approx(camera.RETRY)
    away.rename(video)
    assert source.read().pixels.shape == (48, 64, 3)


def test_what_the_device_cannot_give_is_refused(video, tmp_path):
    (tmp_path / "notes.avi").write_text("no video")
    for device, size, rate, cause in [
        (video, (640, 480), 20, "gives 64x48, not 640x480"),
        (video, SIZE, 0, "at 0 Hz"),
        (tmp_path / "none", SIZE, 20, "No camera or video file"),
        (tmp_path / "notes.avi", SIZE, 20, "not a video"),
        ("/dev/null", SIZE, 20, "Cannot open camera"),
    ]:
        with pytest.raises(Refusal, match=cause):
            Camera(str(device), size, rate)


class Driver:
    """V4L2 at 25 Hz: a frame arrives 30 ms after its capture, and is dropped when all four buffers are full."""

    def __init__(self, clock, stamp):
        self.clock, self.stamp = clock, stamp
        self.queue, self.upcoming, self.torn = [], clock.now, 0

    def grab(self):
        if not self.queue:
            self.clock.now = max(self.clock.now, self.upcoming + 0.03)
        while self.upcoming + 0.03 <= self.clock.now:
            self.queue = [*self.queue, self.upcoming][:4]
            self.upcoming += 0.04
        self.captured = self.queue.pop(0)
        return True

    def get(self, name):
        return 1000 * self.stamp(self.captured) if name == cv2.CAP_PROP_POS_MSEC else 0

    def retrieve(self):
        self.torn -= 1
        return (False, None) if self.torn >= 0 else (True, np.zeros((48, 64, 3), np.uint8))

    def release(self):
        self.queue = []

    def isOpened(self):
        return True

    def set(self, name, value):
        return True


@pytest.mark.parametrize("pause", [0, 0.1, 0.5, 30])
@pytest.mark.parametrize(
    ("stamp", "late"),
    [(lambda time: time, 0), (lambda time: 0, 0.03), (lambda time: time + 1.8e9, 0.03), (lambda time: 1000, 0.03)],
    ids=["monotonic", "zero", "wall clock", "stuck"],
)
def test_frames_that_waited_in_the_driver_are_skipped_and_only_a_plausible_stamp_counts(
    clock, monkeypatch, stamp, late, pause
):
    driver = Driver(clock, stamp)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: driver)
    source = Camera("/dev/null", SIZE, 25)
    clock.sleep(pause)
    frame = source.read()
    assert clock.now - driver.captured < 0.08
    assert frame.time == pytest.approx(driver.captured + late, abs=1e-6, rel=0)


def test_one_torn_frame_is_skipped_and_a_run_of_them_is_an_error(clock, monkeypatch):
    driver = Driver(clock, lambda time: time)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: driver)
    source = Camera("/dev/null", SIZE, 25)
    driver.torn = 1
    assert source.read().pixels is not None
    driver.torn = 3
    assert "cannot be decoded" in source.read().error
