"""Sensor messages into the stamper. It reads rclpy's messages and a bag's alike, since their fields are the same."""

import math
from collections import defaultdict
from typing import Any

import msgspec

from contract_gateway.config import Config, Trust
from contract_gateway.contract import images
from contract_gateway.contract.messages import Estimated
from contract_gateway.contract.stamper import Stamper
from contract_gateway.contract.stamps import StampReader
from contract_gateway.robot import sources
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate

# Our arm node reports in `header.frame_id`, which a JointState has no other use for.
BUS_FAULT, OVERLOAD = "fault: ", "overload: "
MAX_ESTIMATE = 1 << 16  # bytes


class Intake:
    def __init__(self, config: Config, stamper: Stamper) -> None:
        self._config, self._stamper = config, stamper
        self._names = [{source: joint for joint, source in sources(arm).items()} for arm in config.arms]
        self._stamps: defaultdict[str, StampReader] = defaultdict(StampReader)

    def take(self, topic: str, message: Any, now: float, wall: float) -> None:
        """A sensor's or an estimator's message that arrived at `now`, when the wall clock read `wall`."""
        for arm, names in zip(self._config.arms, self._names, strict=True):
            if arm.states == topic:
                self._joints(names, arm.trust, message, now, wall)
        for name, camera in self._config.cameras.items():
            if camera.topic == topic:
                self._picture(name, message, now, self._latency(f"/{name}", camera.trust, _stamp(message), now, wall))
        for name, estimator in self._config.estimates.items():
            if estimator.topic == topic:
                sent = _estimated(message.data, estimator.version)
                latency = self._latency(f"/{name}", estimator.trust, sent.stamp, now, wall)
                self._stamper.estimate(name, now, sent.estimate, latency)

    def _joints(self, names: dict[str, str], trust: Trust, message: Any, now: float, wall: float) -> None:
        problem, status = "", message.header.frame_id
        values = message.position.tolist()
        if len(values) != len(message.name):
            problem = f"a message has {len(message.name)} names and {len(values)} positions."
            values = [math.nan] * len(message.name)
        positions = {
            names[source]: value for source, value in zip(message.name, values, strict=True) if source in names
        }
        if not positions:
            return
        if len(positions) < sum(source in names for source in message.name):
            problem = "a message names one joint twice."
        if status.startswith(BUS_FAULT):
            problem = status.removeprefix(BUS_FAULT)
        strained = status.removeprefix(OVERLOAD).split(",") if status.startswith(OVERLOAD) else ()
        latency = self._latency(min(positions), trust, _stamp(message), now, wall)
        self._stamper.joints(now, positions, latency, problem, [names[s] for s in strained if s in names])

    def _picture(self, name: str, message: Any, now: float, latency: float) -> None:
        try:
            if hasattr(message, "encoding"):
                frame = images.from_raw(message.data, message.encoding, message.width, message.height, message.step)
            else:
                frame = images.from_compressed(message.data)
        except Refusal as refusal:
            self._stamper.unreadable(name, now, f"{refusal}.", latency)
        else:
            self._stamper.picture(name, now, frame, latency)

    def _latency(self, stream: str, trust: Trust, stamp: float, now: float, wall: float) -> float:
        return 0.0 if trust == "arrival" else self._stamps[stream].latency(stamp, now, wall)


def _stamp(message: Any) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec / 1e9)


def _estimated(data: memoryview, version: int) -> Estimated:
    try:
        if len(data) > MAX_ESTIMATE:
            raise ValueError(f"it has {len(data)} bytes, and the limit is {MAX_ESTIMATE}")
        sent = msgspec.msgpack.decode(data, type=Estimated)
        if not math.isfinite(sent.stamp):
            raise ValueError(f"its stamp is {sent.stamp}")
        if sent.estimate.version != version and not sent.estimate.problem:
            raise ValueError(f"it has version {sent.estimate.version}, and the config says {version}")
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        return Estimated(0.0, Estimate(problem=f"the message cannot be read: {error}."))
    return sent
