"""The tower's state from one camera, with nothing learned: colour thresholds, projection and least squares.

The camera looks down at the corner between the +x and +y faces. Each block has a sticker on the end that shows there:
blue in even layers, green in odd ones and magenta on the target. The bottom and top layers are whole.
"""

from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from contract_gateway.jenga import board
from contract_gateway.jenga.geometry import HEIGHT, LAYERS, LENGTH, SLOTS, centres
from contract_gateway.jenga.state import EMPTY, OCCUPIED, UNKNOWN, TowerState
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Mask, Pixels

BLUE, GREEN, MAGENTA = (102, 125), (45, 80), (138, 165)  # OpenCV's hues, 0 to 180
CYAN, PALE = (83, 99), 45  # the hues and least saturation of the board and the table, which show through a gap
VIVID, LIT = 110, 30  # the least saturation of a sticker, and the least value of anything readable
RECHECK = 15  # pictures between looks at the markers
NEAR = 0.008  # m: a sticker this close to where a slot should be is that slot's
FLUSH = 0.004  # m: a target this close to its slot has not been pushed yet
ASIDE = 0.015  # m that a target can stray from its line as it comes out
SPAN = 0.19  # s: the least time over which the top's speed is taken, so that a pixel's noise is no speed
LEAST_SEEN = 9  # stickers
MEMORY = 2.0  # s for which a target that is out of sight stays the target; after that the tower may be another

_LAYER = np.repeat(np.arange(LAYERS), SLOTS)
_Z = (_LAYER + 0.5) * HEIGHT
_ENDS = (centres().reshape(-1, 3) @ (1, 1j, 0)) + LENGTH / 2 * 1j ** (
    _LAYER % 2
)  # x + iy of an upright tower's stickers
_PATCH = np.mgrid[-0.005:0.005:5j, -0.003:0.003:3j].reshape(2, -1)  # across and up, about a sticker's middle


class TowerReader:
    """Between pictures it keeps the world frame, the last fits, and which slot the target came from."""

    def __init__(self) -> None:
        self._frame: board.Frame | None = None
        self._pictures = 0
        self._fit: Floats | None = None
        self._target: int | None = None
        self._travel = self._confirmed = 0.0
        self._tops: deque[tuple[float, complex]] = deque()

    def read(self, picture: Pixels, now: float = 0.0) -> Estimate:
        """`now` is when the picture was taken, in seconds on any steady clock."""
        if self._frame is None or self._pictures % RECHECK == 0:
            self._frame = board.locate(picture, self._frame)
        self._pictures += 1
        if now - self._confirmed > MEMORY:
            self._target = None
        if (frame := self._frame) is None:
            return Estimate(problem="fewer than three of the board's markers can be read. Clear the camera's view.")
        hsv = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2HSV), np.uint8)
        stickers = [_stickers(hsv, hues) for hues in (BLUE, GREEN)]
        fit, matched = self._best_fit(frame, stickers)
        if matched.sum() < LEAST_SEEN:
            self._fit = None
            return Estimate(problem=f"only {matched.sum()} block ends fit a standing tower; it takes {LEAST_SEEN}.")
        self._fit = fit
        ends = _design(self._target) @ fit
        seen = self._follow_target(frame, _stickers(hsv, MAGENTA), ends, fit[1] / abs(fit[1]), matched)
        if self._target is None:
            return Estimate(problem="no block in the tower has the target's magenta sticker.")
        if seen and not matched[self._target]:
            self._confirmed = now
        # A sticker that no slot accounts for is on a shifted block, which may be any missing one of its colour.
        strays = np.array([len(own) > matched[colour == _LAYER % 2].sum() for colour, own in enumerate(stickers)])
        empty = _see_in(frame, hsv, ends, matched) & ~strays[_LAYER % 2]
        slots = np.where(matched, OCCUPIED, np.where(empty, EMPTY, UNKNOWN))
        if seen:
            slots[self._target] = OCCUPIED
        grid = slots.reshape(LAYERS, SLOTS)
        grid[(grid == EMPTY).all(axis=1)] = UNKNOWN  # something holds up what is above, so it must be hidden
        return Estimate(self._state(self._target, fit, ends, self._drift(now, fit), slots).pack())

    def _best_fit(self, frame: board.Frame, stickers: list[Floats]) -> tuple[Floats, Mask]:
        """Of a few first guesses, the one that ends up nearest to the most stickers."""
        design, best = _design(self._target), (np.inf, np.zeros(5), np.zeros(len(_Z), bool))
        if not all(map(len, stickers)):
            return best[1:]
        pixels, colours = np.concatenate(stickers), np.repeat([0, 1], list(map(len, stickers)))
        places = frame.at_heights(pixels, _Z[:, None]) @ (1, 1j)  # (slots, stickers), if each were at that height
        other_colour = colours != _LAYER[:, None] % 2
        # The lowest blue sticker is on the bottom layer's near corner, and the highest green on the top's far one.
        low = places[SLOTS - 1, stickers[0][:, 1].argmax()]
        high = places[-SLOTS, len(stickers[0]) + stickers[1][:, 1].argmin()]
        guesses = [] if self._fit is None else [self._fit]
        for turn in np.exp(1j * np.radians([0, -10, 10])):
            offset = low - turn * _ENDS[SLOTS - 1]
            guesses.append(np.array([offset, turn, (high - turn * _ENDS[-SLOTS] - offset) / (_Z[-1] - _Z[0]), 0, 0]))
        for fit in guesses:
            for _ in range(2):
                apart = np.where(other_colour, np.inf, np.abs(places - (design @ fit)[:, None]))
                nearest, matched = apart.argmin(axis=1), apart.min(axis=1) < NEAR
                found = places[matched, nearest[matched]]
                fit = _solve(design[matched], found)
            errors = np.abs(design[matched] @ fit - found)
            cost = errors.sum() + NEAR * (len(pixels) - matched.sum())
            if cost < best[0]:
                best = cost, fit, matched
            if cost < 0.2 * NEAR * len(pixels):
                break
        return best[1:]

    def _follow_target(self, frame: board.Frame, marks: Floats, ends: Floats, heading: complex, taken: Mask) -> bool:
        """Whether the target is in sight. One camera cannot tell a pushed block from a lower one, hence the memory."""
        if len(marks) != 1:
            return False
        moved = (frame.at_heights(marks[0], _Z) @ (1, 1j) - ends) / heading
        if self._target is None or not (abs(moved[self._target].imag) < ASIDE and moved[self._target].real > -NEAR):
            apart = np.where(taken | (_LAYER % 2 == 1), np.inf, np.abs(moved))
            if apart.min() > FLUSH:
                return False
            self._target = int(apart.argmin())
        self._travel = float(moved[self._target].real)
        return True

    def _drift(self, now: float, fit: Floats) -> complex:
        top = complex(fit[0] + fit[2] * (_Z[-1] - _Z[0]) + fit[3])
        self._tops.append((now, top))
        while len(self._tops) > 1 and now - self._tops[1][0] >= SPAN:
            self._tops.popleft()
        then, before = self._tops[0]
        return (top - before) / max(now - then, SPAN)

    def _state(self, target: int, fit: Floats, ends: Floats, drift: complex, slots: Floats) -> TowerState:
        def pair(value: complex) -> Floats:
            return np.array([value.real, value.imag])

        offset, turn, shear, slip, swivel = fit
        face = np.append(pair(ends[target] - LENGTH * turn / abs(turn)), _Z[target])
        return TowerState(
            face=1e3 * face,
            twist=np.angle([turn], deg=True),
            layer=np.array([target // SLOTS]),
            slot=np.array([target % SLOTS]),
            offset=1e3 * pair(offset),
            travel=np.array([1e3 * self._travel]),
            lean=np.degrees(np.arctan(pair(shear))),
            slip=1e3 * pair(slip),
            swivel=np.angle([1 + swivel / turn], deg=True),
            drift=1e3 * pair(drift),
            slots=slots,
        )


def _design(target: int | None) -> Floats:
    """(slots, 5), complex. Times a fit of (offset, turn, shear, slip, swivel), it gives each sticker's x + iy."""
    above = (LAYERS if target is None else target // SLOTS) < _LAYER
    return np.stack([np.ones(len(_Z)), _ENDS, _Z - _Z[0], above, above * _ENDS], axis=1)


def _solve(design: Floats, places: NDArray[Any]) -> Floats:
    """Least squares, with a slight pull toward no slip or swivel for when few stickers show them."""
    prior = np.diag([1e-9, 1e-9, 1e-9, 1e-2, 1e-5])
    return np.asarray(np.linalg.solve(design.conj().T @ design + prior, design.conj().T @ places))


def _coloured(hsv: Pixels | Floats, hues: tuple[int, int], saturation: int = VIVID) -> Mask:
    return np.asarray(cv2.inRange(np.ascontiguousarray(hsv), (hues[0], saturation, LIT), (hues[1], 255, 255))) > 0


def _stickers(hsv: Pixels, hues: tuple[int, int]) -> Floats:
    """(N, 2) the middles of the patches of this colour. One that is partly hidden would mislead, and is left out."""
    mask = _coloured(hsv, hues).view(np.uint8)
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    patches = np.array([[m["m00"], m["m10"], m["m01"]] for m in map(cv2.moments, outlines)]).reshape(-1, 3)
    patches = patches[patches[:, 0] > 5e-5 * mask.size]
    if len(patches):
        patches = patches[np.abs(np.log(patches[:, 0] / np.median(patches[:, 0]))) < 0.55]
    return np.asarray(patches[:, 1:] / patches[:, :1])


def _see_in(frame: board.Frame, hsv: Pixels, ends: Floats, matched: Mask) -> Mask:
    """(slots,) where a sticker would be, whether the camera sees the tower's inside or the board instead."""

    def sample(across: Floats, up: Floats) -> Floats:
        flat = ends[:, None] + 1j ** (1 - _LAYER[:, None] % 2) * across
        column, row = np.rint(frame.project(np.stack([flat.real, flat.imag, _Z[:, None] + up], axis=-1))).astype(int).T
        inside = (row >= 0) & (row < len(hsv)) & (column >= 0) & (column < hsv.shape[1])
        return np.asarray(hsv[row * inside, column * inside] * inside[..., None], float).swapaxes(0, 1)

    # This tower's own wood, from beside the stickers. A hand has much the same hue, but seldom the same saturation.
    hue, saturation, _ = np.median(sample(np.array([-0.01, 0.01]), np.zeros(2))[matched], axis=(0, 1))
    patches = sample(*_PATCH)
    wood = (np.abs(patches[..., :2] - (hue, saturation)) < (5, 25)).all(axis=-1) & (patches[..., 2] > LIT)
    own = np.where(_LAYER[:, None] % 2, _coloured(patches, GREEN), _coloured(patches, BLUE))
    return np.asarray(((wood | _coloured(patches, CYAN, PALE)).mean(axis=1) > 0.25) & (own.mean(axis=1) < 0.25))
