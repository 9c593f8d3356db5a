"""What was seen of the ROS graph and heard on its topics, and what follows from it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from contract_gateway.checkup.findings import Finding, ok, problem, warning
from contract_gateway.config import Arm, Camera, Config, Estimator
from contract_gateway.contract.intake import BUS_FAULT, Intake
from contract_gateway.contract.stamper import Stamper
from contract_gateway.contract.stamps import PLAUSIBLE
from contract_gateway.robot import Robot, sources

SLOW = 0.8  # of the configured rate
AHEAD = 0.02  # seconds that a stamp may lie in the future
BEYOND = 0.2  # radians that a joint may stand outside its range


class Endpoint(NamedTuple):
    """A publisher or a subscription."""

    node: str
    type: str
    reliable: bool = True
    durable: bool = False


@dataclass
class Heard:
    times: list[float] = field(default_factory=list)  # of arrival
    offsets: list[float] = field(default_factory=list)  # the wall clock at arrival, less the stamp
    positions: dict[str, float] = field(default_factory=dict)  # the latest, by the name on the topic
    fault: str = ""  # as our arm node last reported it


class Listener(Intake):
    """The gateway's own intake, which also takes notes."""

    def __init__(self, config: Config, stamper: Stamper) -> None:
        super().__init__(config, stamper)
        self.heard: defaultdict[str, Heard] = defaultdict(Heard)

    def take(self, topic: str, message: Any, now: float, wall: float) -> None:
        super().take(topic, message, now, wall)
        heard = self.heard[topic]
        heard.times.append(now)
        if header := getattr(message, "header", None):
            heard.offsets.append(wall - header.stamp.sec - header.stamp.nanosec / 1e9)
            heard.fault = header.frame_id.removeprefix(BUS_FAULT) if header.frame_id.startswith(BUS_FAULT) else ""
        if hasattr(message, "position"):
            heard.positions |= dict(zip(message.name, message.position, strict=False))


def check_publishers(topic: str, kind: str, publishers: Sequence[Endpoint], others: Sequence[str]) -> Finding:
    """`others` are the topics of the right type."""
    if not publishers:
        offer = f" These have its type: {', '.join(others)}." if others else ""
        fix = (
            f"Start its driver in this ROS_DOMAIN_ID (on another host, set `dds: system`), or correct the name.{offer}"
        )
        return problem("topic", topic, "nothing publishes on it.", fix)
    if wrong := [each for each in publishers if each.type != kind]:
        fix = "Name another topic. One of compressed pictures must end in /compressed."
        return problem("topic", topic, f"{wrong[0].node} publishes {wrong[0].type}, not {kind}.", fix)
    nodes, lossy = ", ".join(each.node for each in publishers), not all(each.reliable for each in publishers)
    if len(publishers) > 1 and kind.endswith("Image"):
        return problem("topic", topic, f"several cameras publish on it: {nodes}.", "Give each camera its own topic.")
    if lossy and kind.endswith("/Image"):
        fix = "If its rate is low, make the publisher reliable or use its /compressed topic."
        return warning("qos", topic, f"{nodes} sends raw pictures best effort, which loses large frames.", fix)
    return ok("topic", topic, f"published by {nodes}, {'best effort' if lossy else 'reliable'}.")


def check_timing(
    topic: str, heard: Heard, now: float, section: Arm | Camera | Estimator, max_age: float
) -> Iterator[Finding]:
    yield check_rate(topic, heard.times, now, section.rate, max_age)
    if not heard.offsets or section.trust == "arrival":
        return
    offset, fix = float(np.median(heard.offsets)), "Synchronise the clocks (chrony), or set `trust: arrival` for it."
    if offset > PLAUSIBLE:
        yield warning("clock", topic, "its stamps are zero or from another epoch, so arrival time is used.", fix)
    elif offset < -AHEAD:
        yield warning("clock", topic, f"stamped {-offset * 1e3:.0f} ms in the future, so arrival time is used.", fix)
    elif offset > max_age / 2:
        detail = f"stamped {offset * 1e3:.0f} ms old on arrival (age limit {max_age * 1e3:.0f} ms)."
        yield (problem if offset + 1 / section.rate > max_age else warning)("clock", topic, detail, fix)
    else:
        yield ok("clock", topic, f"stamped {offset * 1e3:.0f} ms old on arrival.")


def check_rate(subject: str, times: Sequence[float], now: float, rate: float, max_age: float) -> Finding:
    if len(times) < 2:
        return problem("rate", subject, f"{len(times)} message(s) came.", "Check its cable, and its driver's log.")
    measured, gap = (len(times) - 1) / (times[-1] - times[0]), float(np.diff([*times, now]).max())
    detail = f"{measured:.1f} Hz (configured {rate:g}), longest gap {gap * 1e3:.0f} ms (limit {max_age * 1e3:.0f} ms)."
    if gap > max_age:
        return problem("rate", subject, detail, "Check its cable and the CPU load, or set its `rate` or `max_age`.")
    if measured < SLOW * rate:
        fix = f"Set `rate: {measured:.2g}` for it, or find what slows it: USB bandwidth, the CPU, a long exposure."
        return warning("rate", subject, detail, fix)
    return ok("rate", subject, detail)


def check_joints(arm: Arm, robot: Robot, heard: Heard) -> Iterator[Finding]:
    if heard.fault:
        yield problem("servos", arm.states, heard.fault, "Put that right. The arm node reconnects by itself.")
        return
    names, found = sources(arm), []
    if missing := [source for source in names.values() if source not in heard.positions]:
        fix = f"Set each joint's `source` to one of: {', '.join(heard.positions) or 'none'}."
        found.append(problem("joints", arm.states, f"no message names {', '.join(missing)}.", fix))
    for joint, source in names.items():
        (low, high), value = sorted(robot.ranges[joint]), heard.positions.get(source)
        if value is not None and not low - BEYOND <= value <= high + BEYOND:
            fix = "Correct its `range`, or calibrate it again." if abs(value) <= math.tau else "Publish radians."
            found.append(problem("joints", joint, f"it reads {value:.3g}, outside {low:.3g} to {high:.3g}.", fix))
    if len(heard.positions) > 1 and not any(heard.positions.values()):
        found.append(problem("joints", arm.states, "every position is exactly 0.", "Connect the driver to the arm."))
    yield from found or [ok("joints", arm.states, f"all {len(names)} are named and in range.")]


def check_controller(
    topic: str, kind: str, takers: Sequence[Endpoint], rivals: Sequence[Endpoint]
) -> Iterator[Finding]:
    """`takers` subscribe to the command topic or serve the action. `rivals` send to it and are not the gate."""
    if rivals:
        detail = f"{', '.join(each.node for each in rivals)} can send commands too, so the gate latches."
        yield problem("rivals", topic, detail, "Stop them. Teleoperation goes through the gateway as well.")
    able = [each for each in takers if each.type == kind and not each.durable]
    if able:
        yield ok("commands", topic, f"taken by {', '.join(each.node for each in able)}.")
    elif not takers:
        fix = "Activate its controller (`ros2 control list_controllers`), or correct `commands` in the config."
        yield problem("commands", topic, "nothing takes these commands.", fix)
    elif takers[0].type != kind:
        detail = f"{takers[0].node} takes {takers[0].type}, not {kind}."
        yield problem("commands", topic, detail, "Correct this command's `type` in the config.")
    else:
        detail = f"{takers[0].node} asks for transient-local durability, so it gets nothing from the gate."
        yield problem("qos", topic, detail, "Make its subscription volatile: an old command must never be delivered.")
