"""Samples in; each channel's availability, validity and age out. Time is passed in, so replay is the live code."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from contract_gateway.contract import images
from contract_gateway.contract.declaration import Size
from contract_gateway.contract.units import JointMap
from safety_gate.estimate import Estimate
from safety_gate.events import JOINTS, Channel
from safety_gate.layout import Layout, Pixels, is_gripper

# No servo covers LEAP degrees plus LEAP_SPEED degrees a second between two samples.
LEAP, LEAP_SPEED = 60.0, 600.0
WRAP = 180.0  # degrees: a leap this large is the encoder wrapping round, and stays invalid until it wraps back
TURN = 270.0  # the same after a gap in the readings, in which a hand may have turned the joint far
SETTLE = 0.5  # seconds after which a smaller leap is believed
ZERO_BAND = 5.0  # degrees from which an arm can really arrive at all zeros
MOVED = 1.5  # degrees of an arm joint that any camera worth having can see
BLACK = 3  # the brightest thumbnail value that is still no picture
HEALTH_TIME = 2.0  # seconds over which health is averaged


@dataclass(slots=True)
class _Stream:
    """The latest sample of one joint, camera or estimator."""

    arrived: float | None = None
    latency: float = 0.0
    interval: float | None = None
    reason: str = ""
    detail: str = ""

    def arrive(self, now: float, latency: float, problem: str) -> None:
        self.interval = None if self.arrived is None else now - self.arrived
        self.arrived, self.latency = now, latency
        self.reason, self.detail = "invalid" if problem else "", problem


@dataclass(slots=True)
class _Joint(_Stream):
    degree: float = 1.0
    value: float = math.nan
    overloaded: bool = False
    believed: float | None = None  # the last valid value
    believed_at: float = 0.0
    read_at: float = 0.0  # when a position last came, believed or not


@dataclass(slots=True)
class _Camera(_Stream):
    frame: Pixels | None = None
    thumbnail: bytes | None = None
    pose: tuple[float | None, ...] = ()  # of the arm when the pixels last changed
    there_at: float = 0.0  # when the arm was last measured in that pose
    moved: bool = False


@dataclass(slots=True)
class _Estimator(_Stream):
    estimate: Estimate | None = None


class Stamper:
    """`max_age` and `rates` are by channel. `sizes` are the pictures that the cameras must deliver.

    `units` converts the joints on their way in; without it they are already in the layout's units.
    """

    def __init__(
        self,
        layout: Layout,
        sizes: Mapping[str, Size],
        max_age: Mapping[str, float],
        rates: Mapping[str, float],
        units: JointMap | None = None,
    ) -> None:
        self._layout, self._sizes, self._max_age, self._rates = layout, sizes, max_age, rates
        units = units or JointMap(np.ones(len(layout.joints)), np.zeros(len(layout.joints)))
        self._units, self._columns = units, {name: column for column, name in enumerate(layout.joints)}
        self._joints = {name: _Joint(degree=degree) for name, degree in zip(layout.joints, layout.degree, strict=True)}
        self._arm = [joint for name, joint in self._joints.items() if not is_gripper(name)]
        self._cameras = {name: _Camera() for name in sizes}
        self._estimators = {name: _Estimator() for name in layout.estimates}
        self._health = dict.fromkeys((JOINTS, *sizes, *layout.estimates), 0.0)

    def joints(
        self,
        now: float,
        positions: Mapping[str, float],
        latency: float = 0.0,
        problem: str = "",
        overloaded: Collection[str] = (),
    ) -> None:
        """Some or all of the layout's joints, as their source gives them. `problem` says why they are no evidence."""
        converted = self._units.from_radians([positions.get(name, math.nan) for name in self._joints]).tolist()
        values = [(name, self._joints[name], converted[self._columns[name]]) for name in positions]
        zeros = len(positions) > 1 and not any(positions.values())
        if zeros and any(j.believed is None or abs(v - j.believed) > ZERO_BAND * j.degree for _, j, v in values):
            problem = "every position is exactly 0, as from a driver that has not read the arm yet."
        for name, joint, value in values:
            trouble = problem or self._implausible(name, joint, value, now)
            joint.arrive(now, latency, trouble)
            joint.value, joint.overloaded = value, name in overloaded
            if not problem and math.isfinite(value):
                joint.read_at = now
            if not trouble:
                joint.believed, joint.believed_at = value, now

    def picture(self, name: str, now: float, frame: Pixels, latency: float = 0.0) -> None:
        """An RGB frame. The stamper keeps it, so the caller must not write to it again."""
        camera = self._cameras[name]
        width, height = self._sizes[name]
        if frame.shape != (height, width, 3):
            problem = f"the picture is {frame.shape[1]}x{frame.shape[0]}, not {width}x{height}."
            self.unreadable(name, now, problem, latency)
            return
        small = images.thumbnail(frame)
        same = camera.frame is not None and small.tobytes() == camera.thumbnail and np.array_equal(frame, camera.frame)
        self.thumbnail(name, now, small, same, latency)
        camera.frame = frame

    def thumbnail(self, name: str, now: float, small: Pixels, same: bool, latency: float = 0.0) -> None:
        """A frame that is already scaled down. `same` is whether its full pixels equalled the frame before."""
        camera = self._cameras[name]
        camera.arrive(
            now, latency, "the picture is black. Check the lens and the light." if small.max() <= BLACK else ""
        )
        camera.thumbnail = small.tobytes()
        if not same or None in camera.pose:
            camera.pose, camera.moved = tuple(joint.believed for joint in self._arm), False
        else:
            camera.moved = camera.moved or self._left(camera.pose)
        if not camera.moved:
            camera.there_at = min((joint.believed_at for joint in self._arm), default=now)
        limit = self._max_age[name]
        if camera.moved and now - camera.there_at > limit and not camera.reason:
            camera.reason = "frozen"
            camera.detail = (
                f"same picture for {(now - camera.there_at) * 1e3:.0f} ms while the arm moved "
                f"(limit {limit * 1e3:.0f} ms). Check its USB cable."
            )

    def unreadable(self, name: str, now: float, problem: str, latency: float = 0.0) -> None:
        """A camera's message came, but holds no usable picture."""
        camera = self._cameras[name]
        camera.arrive(now, latency, problem)
        camera.frame = camera.thumbnail = None

    def estimate(self, name: str, now: float, estimate: Estimate, latency: float = 0.0) -> None:
        estimator, size, problem = self._estimators[name], self._layout.estimates[name], estimate.defect()
        if len(estimate.values) != size and not problem:
            problem = f"it has {len(estimate.values)} values, not {size}."
        estimator.arrive(now, latency, problem)
        estimator.estimate = estimate

    def stamp(self, now: float) -> tuple[dict[str, Channel], tuple[float, ...] | None, dict[str, bytes]]:
        """Once a tick: every channel's state, the joints and the thumbnails."""
        channels = {JOINTS: self._channel(JOINTS, self._worst_joint(), now)}
        channels |= {name: self._channel(name, camera, now) for name, camera in self._cameras.items()}
        channels |= {name: self._channel(name, estimator, now) for name, estimator in self._estimators.items()}
        joints = tuple(joint.value for joint in self._joints.values()) if channels[JOINTS].available else None
        return channels, joints, {name: c.thumbnail for name, c in self._cameras.items() if c.thumbnail is not None}

    def estimates(self) -> dict[str, Estimate]:
        return {name: each.estimate for name, each in self._estimators.items() if each.estimate is not None}

    def overloaded(self) -> tuple[str, ...]:
        return tuple(name for name, joint in self._joints.items() if joint.overloaded)

    def frames(self) -> dict[str, Pixels]:
        return {name: camera.frame for name, camera in self._cameras.items() if camera.frame is not None}

    def _implausible(self, name: str, joint: _Joint, value: float, now: float) -> str:
        if not math.isfinite(value):
            return f"{name} is {value}."
        if joint.believed is None:
            return ""
        leap, elapsed = abs(value - joint.believed) / joint.degree, now - joint.believed_at
        if leap >= (WRAP if now - joint.read_at < SETTLE else TURN):
            return f"{name} wrapped from {joint.believed:.4g} to {value:.4g}. Turn it back, or calibrate and restart."
        if leap > LEAP + LEAP_SPEED * elapsed and elapsed < SETTLE:
            return f"{name} leapt from {joint.believed:.4g} to {value:.4g}, faster than it can move."
        return ""

    def _left(self, pose: tuple[float | None, ...]) -> bool:
        return any(
            joint.believed is not None and then is not None and abs(joint.believed - then) > MOVED * joint.degree
            for joint, then in zip(self._arm, pose, strict=True)
        )

    def _worst_joint(self) -> _Stream:
        """The joints as one channel: as old, as slow and as invalid as the worst of them."""
        worst, captured = _Stream(interval=0.0), math.inf
        for name, joint in self._joints.items():
            if joint.arrived is None:
                some = any(other.arrived is not None for other in self._joints.values())
                return _Stream(detail=f"no message names the joint {name}. Check its `source`." if some else "")
            if joint.arrived - joint.latency < captured:
                captured, worst.arrived, worst.latency = joint.arrived - joint.latency, joint.arrived, joint.latency
            if worst.interval is not None:
                worst.interval = None if joint.interval is None else max(worst.interval, joint.interval)
            if joint.reason and not worst.reason:
                worst.reason, worst.detail = joint.reason, joint.detail
        return worst

    def _channel(self, name: str, stream: _Stream, now: float) -> Channel:
        if stream.arrived is None:
            return Channel(detail=stream.detail, camera=name in self._cameras)
        valid, waited = not stream.reason, now - stream.arrived
        good = valid and waited < 1.5 / self._rates[name]
        health = self._health[name] = self._health[name] + (good - self._health[name]) / self._layout.steps(HEALTH_TIME)
        timing = waited + stream.latency, stream.latency, stream.interval
        return Channel(True, valid, stream.reason, stream.detail, *timing, health, name in self._cameras)
