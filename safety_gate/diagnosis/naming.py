"""Which account of a mismatch leaves the least unexplained, and on which joints. All in degrees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from safety_gate.diagnosis.evidence import MISS, OUTLIER, onward
from safety_gate.diagnosis.servo import SETTLE, Servo, Trace, shifted
from safety_gate.layout import Floats, Layout, Mask

FULL_TRAVEL = 100.0  # of a gripper
LONGEST_DELAY = 0.6  # seconds
STILL = 0.6  # degrees within which a stuck joint stays
# A number that is fitted to the run explains a little of anything, so it must earn this much more, in nats.
FITTED = (4.0, 0.25)  # once, and for each step's worth
EXCUSE = 0.7  # nats a step
CLEAR = 0.6  # nats for each step's worth, which an account must gain on a joint that gave no alarm


@dataclass(frozen=True)
class Account:
    """Under this fault the arm was really sent `aimed`, (T, J)."""

    kind: str
    aimed: Floats
    figures: Floats  # (J,) the fault's size on each joint: a factor, degrees, steps or another joint's column
    fitted: Floats | float = 0.0  # how many numbers of each joint were fitted to this run
    possible: Mask | bool = True  # (J,) the joints that it can strike


@dataclass(frozen=True)
class Verdict:
    kind: str
    joints: Mask
    start: int
    figures: Floats


def name(layout: Layout, servo: Servo, trace: Trace, suspects: Mask) -> Verdict:
    """`suspects` are the joints that gave the alarm. They choose the account, which may then take in others."""
    error = np.abs(trace.error(trace.aimed))
    worth = trace.run.worth.copy()
    # A gross fault that is over before the end is judged up to its own.
    gross = np.flatnonzero((error * (worth > 0))[:, suspects].max(axis=1) > MISS + 2 * trace.noise.max(axis=1))
    if len(gross) > layout.steps(SETTLE):
        worth[gross[-1] + 1 :] = 0.0
    telling = _telling(worth * _cost(trace, trace.aimed))
    was = float(np.median(error[telling & suspects]))
    # Beside a gross fault a degree of sag is nothing, and must not choose between two accounts of it.
    trace = replace(trace, noise=trace.noise + min(was / 20, OUTLIER / 2))
    before, length = worth * _cost(trace, trace.aimed), onward(worth)

    best: tuple[float, Account, Floats] | None = None
    for account in _accounts(layout, servo, trace, suspects, telling, worth):
        gains = onward(before - worth * _cost(trace, account.aimed))
        gains = np.where(account.possible, gains - account.fitted * (FITTED[0] + FITTED[1] * length), -np.inf)
        total = float(gains[:, suspects].clip(0).sum(axis=1).max())
        if best is None or total > best[0]:
            best = total, account, gains
    assert best is not None
    total, account, gains = best
    start = int(gains[:, suspects].clip(0).sum(axis=1).argmax())

    clear = gains[start] > np.where(suspects, 0.0, FITTED[0] + CLEAR * length[start])
    # A joint with some small trouble of its own gains a little from any account.
    share = gains[start] / (onward(before)[start] + 1e-9)
    clear &= share >= share[clear].max(initial=0.0) / 3
    joints = _completed(account, clear, gains[start] + account.fitted * FITTED[0] > -FITTED[0])
    # What is left must be small beside what there was, on the joints that gave the alarm.
    left = np.where(joints, np.abs(trace.error(account.aimed)), error)
    if not joints.any() or np.median(left[telling & suspects]) > max(was / 3, OUTLIER / 2):
        return Verdict("unknown", suspects, int(telling[:, suspects].any(axis=1).argmax()), account.figures)
    return Verdict(account.kind, joints, start, account.figures)


def _cost(trace: Trace, aimed: Floats) -> Floats:
    """(T, J) nats, with tails so heavy that a collision decides nothing."""
    error = trace.error(aimed)
    # An object in the way would excuse any account that closes the gripper, so such an excuse is not free.
    excused = (error == 0) & (aimed != trace.reached) & (trace.error(trace.aimed) != 0)
    cost: Floats = np.log1p((error / trace.noise) ** 2) + EXCUSE * excused
    return cost


def _telling(cost: Floats) -> Mask:
    """(T, J) the steps that show each joint's fault best: its costlier ones, from where the cost rises."""
    starts = onward(cost - cost.mean(axis=0) / 2 - 1e-9).argmax(axis=0)
    late = np.arange(len(cost))[:, None] >= starts
    telling: Mask = late & (cost >= (cost * late).sum(axis=0) / late.sum(axis=0) / 4)
    return telling


def _completed(account: Account, clear: Mask, allowed: Mask) -> Mask:
    """A joint that hardly moves shows little. It shares a fault that most others show, unless it speaks against it."""
    if account.kind == "swap":
        return clear | np.isin(np.arange(len(clear)), account.figures[clear])
    # One link carries every joint's command, so a delay that any shows is taken to be shared.
    most = 2 * clear.sum() >= len(clear)
    shared = clear.any() if account.kind == "delay" else most and account.kind in ("scale", "units")
    return clear | (allowed & shared)


def _accounts(
    layout: Layout, servo: Servo, trace: Trace, suspects: Mask, telling: Mask, worth: Floats
) -> Iterator[Account]:
    """The simplest come first, and win a tie."""
    aimed, reached, grippers = trace.aimed, trace.reached, layout.grippers
    ones = np.ones(len(layout.joints))

    def usual(values: Floats) -> Floats:
        return np.array([np.median(own[chosen]) for own, chosen in zip(values.T, telling.T, strict=True)])

    yield Account("sign", -aimed, 0 * ones)
    yield Account("gripper_polarity", FULL_TRAVEL - aimed, FULL_TRAVEL * ones, possible=grippers)
    for factor in (math.radians(1), math.degrees(1)):
        yield Account("units", aimed / factor, factor * ones)
    for factor in (0.5, 2.0):
        yield Account("scale", aimed / factor, factor * ones)
    yield _swap(servo, trace, suspects, telling)
    longest = layout.steps(LONGEST_DELAY)
    for steps in range(-longest, longest + 1):
        if steps:
            yield Account("delay", shifted(aimed, steps), steps * ones)
    yield _stuck(trace, worth)

    offset = usual(reached - aimed)
    yield Account("offset", aimed + offset, offset, 1.0)
    # One factor for all joints, as a wrong normalisation gives, and then one for each, as -100..100 for degrees does.
    ratios = aimed / np.where(np.abs(reached) > 1e-6, reached, 1e-6)
    for factors, fitted in ((np.median(ratios[telling & suspects]) * ones, 1.25), (usual(ratios), 1.5)):
        yield Account("scale", aimed / factors.clip(1e-6), factors, fitted, factors > 0)
    mirror = usual(reached + aimed)
    yield Account("sign", mirror - aimed, mirror, 1.5, ~grippers)
    yield Account("gripper_polarity", mirror - aimed, mirror, 1.5, grippers)


def _swap(servo: Servo, trace: Trace, suspects: Mask, telling: Mask) -> Account:
    """Each joint follows whichever command fits it best, which covers any order of the joints."""
    commands, columns = trace.run.commands, np.arange(len(suspects))
    options = np.array([servo.lagged(np.roll(commands, -turn, axis=1)) for turn in columns])
    turns = (_cost(trace, options) * telling).sum(axis=1).argmin(axis=0)
    sources = (columns + turns) % len(columns)
    # The command that a joint takes must be one that its owner has lost.
    possible = (turns > 0) & ((turns > 0) | trace.blocked.any(axis=(0, 1)) & suspects)[sources]
    return Account("swap", options[turns, :, columns].T, sources.astype(float), possible=possible)


def _stuck(trace: Trace, worth: Floats) -> Account:
    """A joint that stays where it ends up."""
    states, commands, steps = trace.run.states, trace.run.commands, np.arange(len(worth))[:, None]
    last = int(np.flatnonzero(worth.any(axis=1))[-1])
    since = ((np.abs(states - states[last]) > STILL) * (steps <= last) * steps).max(axis=0)
    still = (steps > since) & (steps <= last)
    # Standing still fits a resting joint whatever is wrong with its command. That must have moved, and not in one jump.
    travel = np.ptp(np.where(still, commands, commands[last]), axis=0)
    jump = (np.abs(commands - shifted(commands, 1)) * still).max(axis=0)
    fitted = np.where(travel > np.maximum(OUTLIER, 1.5 * jump), 0.25, 6.0)
    return Account("stuck", np.where(still, trace.reached, trace.aimed), states[last], fitted)
