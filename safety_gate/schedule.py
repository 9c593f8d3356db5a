"""Which row of which chunk is due."""

import math
from bisect import bisect_left
from collections import deque

import numpy as np

from safety_gate.decision import Cause
from safety_gate.events import Proposed
from safety_gate.layout import Floats, Layout

MAX_ROWS = 1000
MAX_LATENCY = 3.0  # seconds from a tick to the proposal computed from it
GRACE = 0.1  # seconds for which a chunk's last row stays due, so that jitter is no hold
LAG = 0.25  # seconds by which an arm can trail its command, and so a chunk can be out of step with the last
SEAM = 1.0  # degrees between two chunks that are not worth going back a row for


class Schedule:
    def __init__(self, layout: Layout) -> None:
        self.number: int | None = None  # of the proposal being run
        self.dropped = 0
        self._layout = layout
        self._grace, self._lag = layout.steps(GRACE), layout.steps(LAG)
        self._weight = ~layout.grippers / np.array(layout.degree)
        self._rows = np.empty((0, len(layout.joints)))
        self._cursor = 0
        self._barrier = self._basis = -math.inf
        self._latest = ("", -1)
        self._ran: deque[float] = deque(maxlen=layout.steps(MAX_LATENCY) + 1)  # the ticks at which a row ran

    @property
    def due(self) -> Floats | None:
        rows = len(self._rows)
        return self._rows[min(self._cursor, rows - 1)] if rows and self._cursor < rows + self._grace else None

    @property
    def remaining(self) -> Floats:
        """The due row and those after it."""
        return self._rows[self._cursor :]

    def clear(self, now: float) -> None:
        """Forget the chunk, and take none that was computed from a tick up to `now`."""
        self._rows, self._cursor, self._barrier, self.number = self._rows[:0], 0, now, None

    def advance(self, tick: float) -> None:
        if self._cursor < len(self._rows):
            self._ran.append(tick)
        self._cursor += 1

    def admits(self, proposal: Proposed, session: str, now: float) -> bool:
        """Whether it is the session's next proposal, and neither premature nor late. Any other is counted."""
        in_order = proposal.session != self._latest[0] or proposal.number > self._latest[1]
        in_time = self._barrier < proposal.basis <= now and proposal.basis >= max(self._basis, now - MAX_LATENCY)
        overtaken = proposal.actions.ndim == 2 and 0 < len(proposal.actions) < self._elapsed(proposal) - self._lag
        if proposal.session != session or not in_order or not in_time or overtaken:
            self.dropped += 1
            return False
        self._latest, self._basis = (proposal.session, proposal.number), proposal.basis
        return True

    def load(self, proposal: Proposed, last: Floats | None) -> None:
        """Switch to this chunk, past the rows whose time the old chunk used. `last` is the row that ran last."""
        rows = proposal.actions
        cursor = min(self._elapsed(proposal), len(rows) - 1)
        if last is not None and len(rows) > 1:
            cursor = self._joined(rows, cursor, last)
        self._rows, self._cursor, self.number = rows, cursor, proposal.number

    def form_fault(self, proposal: Proposed) -> Cause | None:
        """A chunk is never padded, cut or run in part."""
        rows, joints = proposal.actions, self._layout.joints
        joint = ""
        if proposal.error:
            problem = proposal.error
        elif rows.ndim != 2 or rows.shape[1] != len(joints) or not 0 < len(rows) <= MAX_ROWS:
            problem = f"its shape is {rows.shape}, not 1 to {MAX_ROWS} steps of {len(joints)} joints"
        elif not np.isfinite(rows).all():
            step, column = np.argwhere(~np.isfinite(rows))[0]
            joint = joints[column]
            problem = f"{joint} is {rows[step, column]} at step {step}"
        else:
            return None
        return Cause("malformed", "policy", "unsafe", f"the chunk was refused: {problem}.", joint)

    def _elapsed(self, proposal: Proposed) -> int:
        """Steps that really ran since the proposal's tick. Ticks spent waiting do not count."""
        return len(self._ran) - bisect_left(self._ran, proposal.basis)

    def _joined(self, rows: Floats, cursor: int, last: Floats) -> int:
        """The row near `cursor` that goes on from `last` with neither a pull-back nor a leap."""
        first = max(0, cursor - self._lag)
        near = (rows[first : cursor + self._lag + 1] - last) * self._weight
        ahead = (near[:-1] * (near[1:] - near[:-1])).sum(axis=1).tolist()  # above zero: past `last` on its own path
        gaps, at = np.abs(near).max(axis=1).tolist(), cursor - first
        # A chunk that starts from the measured pose trails the command; one that counts on time leads a late start.
        while at < len(ahead) and ahead[at] < 0:
            at += 1
        while at and ahead[at - 1] > 0 and gaps[at - 1] > SEAM:
            at -= 1
        return first + at
