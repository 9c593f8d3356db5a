"""The wording of the causes that the gate itself raises."""

import math
from collections.abc import Sequence

import numpy as np

from safety_gate.decision import Cause
from safety_gate.layout import Floats, is_gripper

WAITING = Cause("waiting", "policy", "unknown", "waiting for a proposal.")
NO_SESSION = Cause("no_session", "policy", "unknown", "no consumer is connected. Start the policy.")
OTHER_AGREEMENT = Cause(
    "handshake",
    "gate",
    "unknown",
    "the gateway runs with another config or gate file than the gate does. Restart both.",
)
WRONG_DRIVER = {
    "policy": Cause("handshake", "gate", "unsafe", "teleoperation drives a policy's gate only after `recover`."),
    "teleoperation": Cause("handshake", "gate", "unsafe", "a policy runs only behind a locked gate."),
}
STOPPED = Cause("stopped", "operator", "unsafe", "stopped by the operator. Reset to go on.", latches=True)
PARKED = Cause("parked", "operator", "unsafe", "parked by the operator. Reset to go on.", latches=True)
STOPPED_AND_PARKED = Cause("parked", "operator", "unsafe", "stopped and parked. Reset to go on.", latches=True)
PARKINGS = (PARKED, STOPPED_AND_PARKED)
RAMPING = Cause("ramp", "gate", "safe", "ramping in.")
SLEWED = Cause("speed_limit", "policy", "safe", "slewed to the speed limit.")
ERRAND = {
    "recover": Cause("recover", "operator", "safe", "moving slowly to the start pose."),
    "park": Cause("park", "operator", "safe", "moving slowly to the rest pose."),
}


def silent(elapsed: float, limit: float) -> Cause:
    if not 0 <= elapsed < math.inf:
        return Cause("gateway_silent", "gate", "unknown", "no contract from the gateway on this host yet.")
    detail = f"no contract from the gateway for {elapsed * 1e3:.0f} ms (limit {limit * 1e3:.0f} ms)."
    return Cause("gateway_silent", "gate", "unknown", detail, "", elapsed, limit)


def absent(elapsed: float, limit: float) -> Cause:
    detail = f"the gate did not run for {elapsed * 1e3:.0f} ms (limit {limit * 1e3:.0f} ms). Check the CPU load."
    return Cause("gate_late", "gate", "unknown", detail, "", elapsed, limit)


def unreadable(channel: str) -> Cause:
    return Cause("invalid", "sensor", "unknown", f"{channel} invalid: its payload is missing or malformed.", channel)


def rivals(count: int) -> Cause | None:
    if not count:
        return None
    detail = f"{count} other node(s) publish on the command topic. Stop them, then reset."
    return Cause("second_publisher", "gate", "unsafe", detail, "", count, 0, latches=True)


def unheard(topic: str) -> Cause | None:
    """Commands would run on without the arm, and the first to arrive would be a jump."""
    if not topic:
        return None
    detail = f"no controller listens on {topic}. Start it, or correct `commands:` in the config."
    return Cause("no_controller", "arm", "unknown", detail)


def overload(joints: Sequence[str]) -> Cause | None:
    """A gripper's servo reports overload whenever it squeezes for long, and limits its own torque."""
    joint = next((joint for joint in joints if not is_gripper(joint)), None)
    if joint is None:
        return None
    detail = f"the {joint} servo reports overload. Clear the obstacle, let it cool, then reset."
    return Cause("overload", "arm", "unsafe", detail, joint, latches=True)


def clamped(joints: Sequence[str], target: Floats, goal: Floats) -> Cause | None:
    column = int(np.abs(target - goal).argmax())
    value, limit = float(target[column]), float(goal[column])
    if value == limit:
        return None
    detail = f"{joints[column]} clamped from {value:.4g} to its limit of {limit:.4g}."
    return Cause("position_limit", "policy", "safe", detail, joints[column], value, limit)
