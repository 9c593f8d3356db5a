"""Whether the sensors are evidence enough to act on."""

from collections.abc import Mapping

from safety_gate.decision import Cause
from safety_gate.events import JOINTS, Channel

JOINT_AGE = 0.1
CAMERA_AGE = 0.2
# A sample that reaches its limit just as a tick is taken is stale, so that the hold comes no later than limit + tick.
_EARLY = 0.002


def default_max_age(channel: str, rate: float) -> float:
    """A slow channel may miss one sample without going stale."""
    return max(JOINT_AGE if channel == JOINTS else CAMERA_AGE, 2.5 / rate)


def channel_fault(name: str, channel: Channel | None, max_age: float, elapsed: float = 0.0) -> Cause | None:
    """Why this channel cannot be acted on, `elapsed` seconds after it was stamped."""
    label = f"{name} camera" if channel and channel.camera else name
    if channel is None or channel.age is None:
        detail = (channel and channel.detail) or "nothing received yet. Check its driver and topic."
        return Cause("unavailable", "sensor", "unknown", f"{label}: {detail}", name)
    age = channel.age + elapsed
    if age <= max_age - _EARLY:
        if not (channel.valid and channel.available):
            kind = channel.reason or "invalid"
            return Cause(kind, "sensor", "unknown", f"{label} {kind}: {channel.detail}", name)
        if channel.interval is None:
            return Cause("unavailable", "sensor", "unknown", f"{label}: waiting for a second sample.", name)
        if channel.interval <= max_age:
            return None
        # Acting on each rare sample until it goes stale would move the arm in bursts.
        kind, figure = "slow", channel.interval
        detail = f"{label} slow: {figure * 1e3:.0f} ms between samples"
        advice = "Check its rate."
    elif channel.latency > max_age / 2 and age - channel.latency < max_age:
        kind, figure = "clock_offset", age
        detail = f"{label} arrives on time but is stamped {channel.latency * 1e3:.0f} ms old"
        advice = "Synchronise the clocks, or set `trust: arrival` for this channel."
    else:
        kind, figure = "stale", age
        detail = f"{label} stale: the last sample is {age * 1e3:.0f} ms old"
        advice = "Check its cable and driver."
    return Cause(kind, "sensor", "unknown", f"{detail} (limit {max_age * 1e3:.0f} ms). {advice}", name, figure, max_age)


def first_fault(channels: Mapping[str, Channel], max_age: Mapping[str, float], elapsed: float = 0.0) -> Cause | None:
    """The first of the channels in `max_age` that cannot be acted on."""
    for name, limit in max_age.items():
        if fault := channel_fault(name, channels.get(name), limit, elapsed):
            return fault
    return None
