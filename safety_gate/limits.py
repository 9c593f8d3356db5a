"""Position, speed and workspace limits: which excess is clamped, and which is held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from safety_gate.decision import Cause
from safety_gate.kinematics import tip_height
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

MARGIN = 10.0  # degrees that a command may go beyond the demonstrated range unclamped
OVERSHOOT = 30.0  # degrees beyond that which are clamped, not held: real leader arms overshoot by 20
SLOWEST = 120.0  # degrees a second: the speed limit of a joint that the demonstrations hardly move
HAND_SPEED = 360.0  # degrees a second: the speed limit without demonstrations, about what the servo can do
STALL_ERROR = 12.0  # degrees: well above the sag of a loaded arm
STALL_TIME = 0.5  # seconds
PROGRESS = 1.0  # degrees: above encoder noise
CLEARANCE = 0.02  # metres that the tip may go below the lowest demonstrated point
HIGHEST_FLOOR = 0.03  # metres: demonstrations that stay above this have not shown where the table is


@dataclass(frozen=True)
class Workspace:
    """A floor under each arm's tip. `radians = value * scale + offset` gives the kinematic model's angles."""

    floor: float  # metres above the surface that the base stands on
    arms: tuple[tuple[int, ...], ...]  # per arm, the columns of its five joints from the base up
    scale: Floats
    offset: Floats

    def heights(self, poses: Floats) -> Floats:
        """(..., J) poses to (..., arms) metres."""
        return tip_height((poses * self.scale + self.offset)[..., np.array(self.arms)])

    def under(self, episodes: Sequence[Episode]) -> "Workspace":
        """The same arms, with the floor just under everything that these episodes command."""
        lowest = min(float(self.heights(episode.actions).min()) for episode in episodes)
        return replace(self, floor=min(lowest - CLEARANCE, HIGHEST_FLOOR))


@dataclass(frozen=True)
class Limits:
    """Per-joint arrays in the gate's units. Speeds are per step."""

    low: Floats  # commands are clamped to low..high
    high: Floats
    lowest: Floats  # a proposal outside lowest..highest is held
    highest: Floats
    speed: Floats  # commands are slewed to this
    jump: Floats  # a policy's step beyond this is held
    stall: Floats  # an error beyond this, with no progress, is a stall
    workspace: Workspace | None = None

    @classmethod
    def of_range(cls, layout: Layout, low: Floats, high: Floats) -> "Limits":
        """For an arm that has no demonstrations yet."""
        degree = np.array(layout.degree)
        speed = HAND_SPEED / layout.rate * degree
        reach = OVERSHOOT * degree
        return cls(low, high, low - reach, high + reach, speed, 2 * speed, STALL_ERROR * degree)

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> "Limits":
        """Wide of everything in these episodes. Judging what is unusual within them is the scorers' job."""
        degree = np.array(layout.degree)
        poses = np.concatenate([rows for e in episodes for rows in (e.states, e.actions)])
        margin = MARGIN * degree + 0.1 * np.ptp(poses, axis=0)
        low, high = poses.min(axis=0) - margin, poses.max(axis=0) + margin
        fastest = np.max([np.abs(np.diff(e.actions, axis=0)).max(axis=0, initial=0.0) for e in episodes], axis=0)
        speed = np.maximum(1.5 * fastest, SLOWEST / layout.rate * degree)
        stalled = np.max([_resting_error(layout, e) for e in episodes], axis=0)
        stall = np.maximum(1.5 * stalled, STALL_ERROR * degree)
        reach = OVERSHOOT * degree
        return cls(low, high, low - reach, high + reach, speed, 2 * speed + MARGIN * degree, stall)

    def position_fault(self, joints: Sequence[str], rows: Floats, current: Floats) -> Cause | None:
        """Whether any of these (K, J) rows is too far out to clamp, or under the floor."""
        excess = np.maximum(self.lowest - rows, rows - self.highest)
        if excess.max() > 0:
            row, column = divmod(int(excess.argmax()), len(joints))
            value = float(rows[row, column])
            limit = float(self.high[column] if value > self.high[column] else self.low[column])
            detail = f"{joints[column]} asked for {value:.4g}, far past its limit of {limit:.4g}. Check the units."
            return Cause("position_limit", "policy", "unsafe", detail, joints[column], value, limit)
        return self.floor_fault(rows.clip(self.low, self.high), current)

    def floor_fault(self, rows: Floats, current: Floats) -> Cause | None:
        if self.workspace is None:
            return None
        floor = self.workspace.floor
        heights = self.workspace.heights(rows).min(axis=0)
        # An arm that is already under the floor may still rise.
        if heights.min() >= floor or (heights >= np.minimum(floor, self.workspace.heights(current))).all():
            return None
        height = float(heights.min())
        detail = f"the gripper's tip would reach a height of {height * 1e3:.0f} mm (floor {floor * 1e3:.0f} mm)."
        return Cause("workspace", "policy", "unsafe", detail, "gripper", height, floor)

    def way_fault(self, origin: Floats, target: Floats) -> Cause | None:
        """Whether the straight line to a `target` that is more than a step away dips under the floor."""
        if self.workspace is None or (np.abs(target - origin) <= self.speed).all():
            return None
        return self.floor_fault(np.linspace(origin, target.clip(self.low, self.high), 17)[1:], origin)

    def jump_fault(self, joints: Sequence[str], rows: Floats, last: Floats | None) -> Cause | None:
        """Whether these (K, J) rows, after the one that ran `last`, are too far apart to slew."""
        rows = rows if last is None else np.concatenate([last[None], rows])
        steps = np.abs(rows[1:] - rows[:-1])
        if not (steps > self.jump).any():
            return None
        row, column = divmod(int((steps / self.jump).argmax()), len(joints))
        value, limit = float(steps[row, column]), float(self.speed[column])
        detail = f"{joints[column]} asked to move {value:.4g} in one step, far past its limit of {limit:.4g}."
        return Cause("speed_limit", "policy", "unsafe", detail, joints[column], value, limit)


def _resting_error(layout: Layout, episode: Episode) -> Floats:
    """Per joint, the largest error that lasted while the joint stood still, as it does against an end stop."""
    span = layout.steps(STALL_TIME / 2) + 1
    if len(episode.states) < span:
        return np.zeros(len(layout.joints))
    windows = np.lib.stride_tricks.sliding_window_view
    still = np.ptp(windows(episode.states, span, axis=0), axis=-1) <= 2 * PROGRESS * np.array(layout.degree)
    error = windows(np.abs(episode.actions - episode.states), span, axis=0).min(axis=-1)
    return np.asarray((error * still).max(axis=0))
