"""Which demonstrations a scene looks like.

A cue is a group of numbers: the joints, or where one colour lies in one camera. Nothing says which cues matter. For
each stage of the task they are the few that best predict the rest of a demonstration from the other demonstrations.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from safety_gate.layout import THUMBNAIL, Floats, Pixels

HUES = 6
COLOURS = HUES + 2  # and dark, and bright
MOST_CUES = 3
WORTHWHILE = 0.8  # a further cue must cut the error to this share, or it is likely chance
# Each pairs a kernel's width, in spreads of the cue, with the noise that it expects.
WIDTHS, NOISES = np.array(list(itertools.product((1.5, 3.5), (3e-3, 3e-2, 3e-1)))).T

_ROWS, _COLUMNS = np.meshgrid(*(np.linspace(-1, 1, size) for size in THUMBNAIL[:2]), indexing="ij")
_MOMENTS = np.stack([_COLUMNS, _ROWS, np.ones_like(_ROWS)], axis=-1).reshape(-1, 3).astype(np.float32)


def colour_places(views: Pixels) -> Floats:
    """(T, 2 * COLOURS): the centre of each colour in (T, *THUMBNAIL) views. A picture spans -100 to 100."""
    hue, saturation, value = cv2.split(cv2.cvtColor(views.reshape(len(views), -1, 3), cv2.COLOR_RGB2HSV))
    chroma = (saturation * (value / np.float32(255)) - 20).clip(0)  # less than 20 is a tint of grey
    sector = (hue + 90 // HUES) // (180 // HUES) % HUES
    amounts = itertools.chain(
        (chroma * (sector == index) for index in range(HUES)),
        [(np.float32(60) - value).clip(0), (value - np.float32(195) - 2 * chroma).clip(0)],
    )
    moments = np.stack([amount @ _MOMENTS for amount in amounts], axis=1).astype(float)
    places: Floats = 100 * moments[..., :2] / (moments[..., 2:] + 5)  # an absent colour is in the middle
    return places.reshape(len(views), -1)


@dataclass(frozen=True)
class Likeness:
    """Gaussian-process regression over demonstrations, on the chosen cues."""

    scale: Floats  # (F,) zero for a cue that was not chosen
    noise: float

    @classmethod
    def fit(cls, scenes: Floats, cues: Sequence[slice], futures: Floats) -> "Likeness":
        """Choose `cues`, columns of (N, F) `scenes`, by how well they predict (N, ...) `futures` when left out."""
        count = len(scenes)
        centred = (futures - futures.mean(axis=0)).reshape(count, -1)
        products = centred @ centred.T
        best, least = cls(np.zeros(scenes.shape[1]), 1.0), np.trace(products)
        scales = np.zeros((len(cues), scenes.shape[1]))
        for scale, cue in zip(scales, cues, strict=True):
            scale[cue] = 1 / max(np.sqrt(scenes[:, cue].var(axis=0).sum()), 2)  # under 2 is mostly noise
        gaps = np.array([_gaps(scenes * scale, scenes * scale) for scale in scales])
        chosen: list[int] = []
        for _ in range(MOST_CUES):
            trials = (gaps + gaps[chosen].sum(axis=0))[:, None] / WIDTHS[:, None, None] ** 2
            inverses = np.linalg.inv(np.exp(-trials / 2) + NOISES[:, None, None] * np.eye(count))
            misses = inverses / inverses.diagonal(axis1=2, axis2=3)[..., None]
            errors = (misses @ products * misses).sum(axis=(2, 3))
            errors[chosen] = np.inf
            pick, kernel = divmod(int(errors.argmin()), len(WIDTHS))
            if errors[pick, kernel] >= WORTHWHILE * least:
                break
            chosen.append(pick)
            best, least = cls(scales[chosen].sum(axis=0) / WIDTHS[kernel], NOISES[kernel]), errors[pick, kernel]
        return best

    def weights(self, scenes: Floats, scene: Floats) -> Floats:
        """(N,) shares of the (N, F) `scenes` that blend into (F,) `scene`. They sum to one; some may be negative."""
        known = scenes * self.scale
        kernel = np.exp(-_gaps(np.vstack([known, scene * self.scale]), known) / 2)
        shares = np.linalg.solve(kernel[:-1] + self.noise * np.eye(len(known)), kernel[-1])
        weights: Floats = shares + (1 - shares.sum()) / len(known)
        return weights


def _gaps(these: Floats, those: Floats) -> Floats:
    gaps: Floats = np.square(these[:, None] - those).sum(axis=2)
    return gaps
