"""What one camera is expected to show from each anchor pose, and how far a picture departs from it.

Nothing here knows whether a camera is fixed or rides on the wrist. What stays put in the pictures taken from about one
pose is expected, be it the room or the gripper's jaws, and what varies among them may vary.
"""

import math

import numpy as np
from numpy.typing import NDArray

from safety_gate.layout import THUMBNAIL, Floats, Pixels
from safety_gate.pose_pools import Indices
from safety_gate.scorers.base import Arrays

Singles = NDArray[np.float32]

# The least that is worth a hold. Calibration widens each as far as the good runs need.
LIGHT = 2.0  # times darker or brighter; a camera's own exposure control stays well inside this
MISSING = 0.6  # of the edges that stay put; a knock or another scene loses about all of them
FOREIGN = 0.42  # of a window that is a tenth of the picture; a task's object is smaller

ROWS, COLUMNS = THUMBNAIL[0] // 2, THUMBNAIL[1] // 2  # cells of 2 by 2 pixels, so that a codec's noise averages out
CELLS = ROWS * COLUMNS
WINDOW = (5, 6)  # cells
BLACK = 4.0  # levels added to brightness, so that a ratio in the dark is not noise
PLAY = np.array([[6.0], [4.0], [4.0]])  # levels by which brightness and the two colours may leave what was seen,
SHADE = np.array([[0.10], [0.04], [0.04]])  # and the share of the brightness on top, for shadows and white balance
NUDGE = 0.3  # of a cell, by which a camera may sag
RESTLESS = 15.0  # levels of standard deviation from pose to pose
GLARE = 200.0  # levels; anything brighter may clip when the exposure drifts
EDGE = 0.15  # of the picture's brightness: a step this high is a whole edge, so that no strong one outweighs the rest
FEW_EDGES = 1.0  # whole edges; with only this much to go by, their loss counts half
BINS = (8, 32, 32)  # of the palette: brightness, then the two colours
RARE, COMMON = 0.002, 0.03  # of the pictures from any one pose: a colour is wholly new under one, known over the other

_MIXES = np.array([[0.3, 0.5, 0.2], [0.5, -0.5, 0.0], [-0.25, -0.25, 0.5]])  # brightness, red-green, blue-yellow
_TO_CELLS = np.tile(_MIXES / 4, 2).astype(np.float32)  # from two pixels side by side, each summed with the one below
_BIN_WIDTH, _BIN_ZERO = np.array([[32], [5], [5]], "f4"), np.array([[0], [16], [16]], "f4")
_LAST_BIN = np.array(BINS, "f4")[:, None] - 1
_BIN_STRIDES = np.array([BINS[1] * BINS[2], BINS[2], 1], "f4")
_PLACES = np.arange(3 * CELLS - COLUMNS)
_INSIDE = np.array([_PLACES % COLUMNS < COLUMNS - 1, _PLACES % CELLS < CELLS - COLUMNS])  # edges that do not wrap


def _windows(size: int, width: int) -> Singles:
    return np.array([np.roll(np.arange(size) < width, first) for first in range(size - width + 1)], np.float32)


_DOWN, _ACROSS = _windows(ROWS, WINDOW[0]), _windows(COLUMNS, WINDOW[1]).T.copy()


def learn(pictures: Pixels, pools: Indices) -> Arrays:
    """`pools` is (anchors, P): which of the (N, *THUMBNAIL) pictures were taken from near each anchor."""
    seen = _cells(pictures)
    usual, lows, highs, means, squares, shares = [], [], [], [], [], []
    for pool in pools:
        cells = seen[pool]
        usual.append(cells[:, 0].mean(axis=0))
        _level(cells, usual[-1])
        lows.append(cells.min(axis=0))
        highs.append(cells.max(axis=0))
        some = cells[::2]  # a mean needs fewer pictures than an extreme
        edges = _edges(some, EDGE * usual[-1].mean(keepdims=True))
        means.append(edges.mean(axis=0) * _INSIDE)
        squares.append((edges * edges).mean(axis=0))
        shares.append(np.bincount(_bins(some).ravel(), minlength=math.prod(BINS)) / (len(some) * CELLS))

    # Where the picture changes from pose to pose, things move, and may be a whole cell off: no two grasps are alike.
    low, high = np.array(lows), np.array(highs)
    unrest = ((low + high) / 2).std(axis=0).max(axis=0) / RESTLESS
    slack = np.square(unrest).clip(NUDGE, 1)
    low, high = -_nudged(-low, slack), _nudged(high, slack)
    low, high = low - PLAY - SHADE * low[:, :1], high + PLAY + SHADE * high[:, :1]
    low[:, 0] = np.minimum(low[:, 0], GLARE)
    high[:, 0] *= np.where(high[:, 0] > 255, LIGHT, 1)  # what clipped stays white when the rest grows darker

    # Edges that stay put at this pose, and those that do at every pose, which also hold at a pose never shown.
    mean, square = (np.stack(np.broadcast_arrays(own, np.mean(own, axis=0)), axis=2) for own in (means, squares))
    filters = _steady(mean, square)
    share = _neighbours(np.max(shares, axis=0).reshape(BINS)).ravel()
    learnt = {
        "unseen": np.log(COMMON / share.clip(RARE, COMMON)) / math.log(COMMON / RARE),
        "usual": np.array(usual),
        "middle": (low + high) / 2,
        "reach": (high - low) / 2,
        "filters": filters,
        "expected": (filters * mean).sum(axis=-1),
    }
    return {name: array.astype(np.float32) for name, array in learnt.items()}


class Sight:
    def __init__(self, arrays: Arrays) -> None:
        self._usual = arrays["usual"]  # (A, CELLS) brightness
        self._middle, self._reach = arrays["middle"], arrays["reach"]  # (A, 3, CELLS) the span of what was seen
        self._filters = arrays["filters"]  # (A, across or down, at this pose or at all, edges)
        self._expected = arrays["expected"]  # (A, 2, 2) what the filters give on the usual picture
        self._unseen = arrays["unseen"]  # from 0 to 1 for each bin of the palette
        self._whole_edge = (EDGE * self._usual.mean(axis=1)).astype(np.float32)

    def measure(self, anchors: Indices, pictures: Pixels, out: Floats) -> None:
        """Fill (N, 5) `out`: light, edges lost at this pose and at all, a window odd in place and odd in colour."""
        cells = _cells(pictures)
        gain = _level(cells, self._usual.take(anchors, 0))
        out[:, 0] = np.abs(np.log(gain)) / math.log(LIGHT)

        # Each direction counts alone, since a sideways knock leaves every level edge where it was.
        found = self._filters.take(anchors, 0) @ _edges(cells, self._whole_edge.take(anchors))[..., None]
        out[:, 1:3] = (self._expected.take(anchors, 0) - found[..., 0]).max(axis=1, initial=0) / MISSING

        odd = np.empty((len(cells), 2, CELLS), np.float32)
        odd[:, 1] = self._unseen.take(_bins(cells))
        cells -= self._middle.take(anchors, 0)
        odd[:, 0] = (np.abs(cells) > self._reach.take(anchors, 0)).any(axis=1)
        windows = _DOWN @ odd.reshape(-1, 2, ROWS, COLUMNS) @ _ACROSS
        out[:, 3:] = windows.max(axis=(2, 3)) / (FOREIGN * math.prod(WINDOW))


def _cells(pictures: Pixels) -> Singles:
    """(N, 3, CELLS) brightness and two colours."""
    pairs = np.add(pictures[:, 0::2], pictures[:, 1::2], dtype=np.float32).reshape(len(pictures), CELLS, 6)
    cells: Singles = _TO_CELLS @ pairs.swapaxes(1, 2)
    cells[:, 0] += BLACK
    return cells


def _level(cells: Singles, usual: Singles) -> Singles:
    """Bring `cells` to the usual brightness, in place, and return (N,) how many times brighter most of them were."""
    ratios = cells[:, 0] / usual
    ratios.partition(CELLS // 2)
    gain: Singles = ratios[:, CELLS // 2]
    cells /= gain[:, None, None]
    return gain


def _edges(cells: Singles, whole: Singles) -> Singles:
    """(N, 2, edges) between -1 and 1: the step to the next cell across, and to the next down."""
    flat = cells.reshape(len(cells), -1) / whole[:, None]
    edges = np.empty((len(cells), *_INSIDE.shape), np.float32)
    np.subtract(flat[:, 1 : 1 - COLUMNS], flat[:, :-COLUMNS], out=edges[:, 0])
    np.subtract(flat[:, COLUMNS:], flat[:, :-COLUMNS], out=edges[:, 1])
    np.tanh(edges, out=edges)
    return edges


def _bins(cells: Singles) -> Indices:
    """(N, CELLS) each cell's place in the palette."""
    bins = np.minimum(np.maximum(np.floor(cells / _BIN_WIDTH + _BIN_ZERO), 0), _LAST_BIN)
    places: Indices = (_BIN_STRIDES @ bins).astype(np.intp)
    return places


def _steady(mean: Floats, square: Floats) -> Floats:
    """Filters that give the share of the steady edges that a picture has. Both are (A, across or down, K, edges)."""
    steadiness = mean * mean / (square + 0.02)  # 1 for a clear edge that never changes
    filters = mean * np.square(np.square(steadiness))
    for direction, step in enumerate((1, COLUMNS)):  # an edge that has moved by one cell still counts half
        own = filters[:, direction]
        own += (np.roll(own, step, axis=-1) + np.roll(own, -step, axis=-1)) / 2
    filters *= _INSIDE[:, None]
    scaled: Floats = filters / (np.abs((filters * mean).sum(axis=-1, keepdims=True)) + FEW_EDGES)
    return scaled


def _nudged(highs: Floats, slack: Floats) -> Floats:
    """(A, 3, CELLS) bounds, each raised (CELLS,) `slack` of the way to its highest neighbour."""
    padded = np.pad(highs.reshape(-1, ROWS, COLUMNS), ((0, 0), (1, 1), (1, 1)), "edge")
    around = np.max([padded[:, y : y + ROWS, x : x + COLUMNS] for y in range(3) for x in range(3)], axis=0)
    raised: Floats = highs + slack * (around.reshape(highs.shape) - highs)
    return raised


def _neighbours(shares: Floats) -> Floats:
    """Each bin summed with those that touch it."""
    for axis, size in enumerate(shares.shape):
        touching = np.abs(np.arange(size) - np.arange(size)[:, None]) <= 1
        shares = np.moveaxis(np.moveaxis(shares, axis, -1) @ touching, -1, axis)
    return shares
