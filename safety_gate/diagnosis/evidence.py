"""What a run adds up to. Each sum runs from the start that suits it best to the end, so a fault may begin anywhere."""

from dataclasses import dataclass

import numpy as np

from safety_gate.diagnosis.servo import Trace, shifted
from safety_gate.layout import Floats, Layout
from safety_gate.world_model import recent

# The least that is worth a finding. Calibration widens each as far as the good runs need.
OFFSET = 0.9  # degrees
MISS = 5.0  # degrees
DELAY = 0.04  # seconds; over one frame at 30 Hz
REPEATS = 0.25  # of the commands in mid-motion
SEAMS = 1.5  # that reversing the chunks would mend

DOUBT = 0.7  # seconds of motion that show no fault, which every mean starts with
OUTLIER = 3.0  # degrees; one collision must not pass for a lasting offset
BRIEF = 0.25  # seconds for which a gross miss must last
BRISK = 8.0  # degrees a second, from which a command is in mid-motion
LONGEST_CHUNK = 50  # steps


@dataclass(frozen=True)
class Evidence:
    """Measures, or their limits, in units of the least that is worth a finding."""

    offset: Floats  # (J,) a lasting signed error
    miss: Floats  # (J,) a large error, however short
    delay: float
    hold: float
    reversal: float

    @classmethod
    def of(cls, row: Floats) -> "Evidence":
        offset, miss = np.split(row[:-3], 2)
        return cls(offset, miss, *row[-3:].tolist())


def measure(layout: Layout, trace: Trace) -> Floats:
    """(2 J + 3,) in the order of `Evidence`."""
    commands = trace.run.commands
    timing = abs(delay(layout, trace)[0]) / DELAY, repeats(layout, commands)[0] / REPEATS, seams(commands)[0] / SEAMS
    lasting = np.abs(offsets(layout, trace)).max(axis=0)
    return np.concatenate([lasting / OFFSET, misses(layout, trace).max(axis=0) / MISS, timing])


def onward(values: Floats) -> Floats:
    """The sum from each step to the end, along the first axis."""
    return np.cumsum(values[::-1], axis=0)[::-1]


def offsets(layout: Layout, trace: Trace) -> Floats:
    """(T, J) the mean error from each step on, drawn toward zero where there is little to go by."""
    error = trace.error(trace.aimed)
    weight = trace.run.worth * (error != 0) * trace.noise.min(axis=0) / trace.noise
    mean: Floats = onward(weight * error.clip(-OUTLIER, OUTLIER)) / (onward(weight) + DOUBT * layout.rate)
    return mean


def misses(layout: Layout, trace: Trace) -> Floats:
    """(T, J) the error beyond the noise that has lasted up to each step."""
    excess = np.where(trace.run.worth > 0, np.abs(trace.error(trace.aimed)) - 2 * trace.noise, 0.0).clip(0)
    lasting: Floats = recent(excess, len(excess), layout.steps(BRIEF) - 1).min(axis=0)
    return lasting


def delay(layout: Layout, trace: Trace) -> tuple[float, int]:
    """Seconds by which the arm is later than it was in the good runs (or earlier, below zero), and from which step."""
    velocity = trace.run.velocity
    # Each step gives its own estimate. Past a brisk speed none is surer than another, and none may outvote the rest.
    weight = trace.run.worth * ~layout.grippers * velocity**2 / (velocity**2 + (trace.noise / DELAY) ** 2)
    late = (-trace.error(trace.aimed) * velocity / (velocity**2 + 1e-9)).clip(-4 * DELAY, 4 * DELAY)
    mean = onward((weight * late).sum(axis=1)) / (onward(weight.sum(axis=1)) + DOUBT * layout.rate / 2)
    start = int(np.abs(mean).argmax())
    return float(mean[start]), start


def repeats(layout: Layout, commands: Floats) -> tuple[float, int]:
    """The share of the commands in mid-motion that only repeat the last, and from which step."""
    reach = layout.steps(BRIEF) // 2 + 1
    before, repeated, after = (np.abs(shifted(commands, by) - commands).max(axis=1) for by in (reach + 1, 1, -reach))
    moving = np.minimum(before, after) > BRISK * reach / layout.rate / 2
    share = onward(1.0 * (moving & (repeated < 1e-6))) / (onward(1.0 * moving) + DOUBT * layout.rate / 2)
    return float(share.max()), int(share.argmax())


def seams(commands: Floats) -> tuple[float, int, int]:
    """How many seams would be mended if chunks were played backwards, from which step, and those chunks' length."""
    jumps = np.abs(np.diff(commands, axis=0)).sum(axis=1)
    columns, best = commands.T.copy(), (0.0, 0, 0)
    for size in range(2, min(LONGEST_CHUNK, len(commands) // 3) + 1):
        # At the seam before step t, reversal would join the rows t - size and t + size - 1.
        # That must halve the jump at least, or mere noise would win every other vote.
        mended = 2 * np.abs(columns[:, 2 * size - 1 :] - columns[:, : 1 - 2 * size]).sum(axis=0)
        jump = jumps[size - 1 : size - 1 + len(mended)]
        votes = np.zeros(-(-len(mended) // size) * size)
        votes[: len(mended)] = (jump - mended) / (jump + mended + 1.0)
        sums = onward(votes.reshape(-1, size)).ravel()
        if sums[at := int(sums.argmax())] > best[0]:
            best = float(sums[at]), at, size
    return best
