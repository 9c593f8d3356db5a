"""A small network that imitates a large vision model, and whether it sees what it saw at this pose before."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from safety_gate.layout import THUMBNAIL, Floats, Layout, Pixels
from safety_gate.pose_pools import Indices, spread
from safety_gate.scorers.base import Arrays
from safety_gate.scorers.camera import BLOCK, CameraScorer, Look
from safety_gate.sight import BLACK, Singles
from safety_gate.steps import Episode

# The least that is worth a hold, where 1 is the usual distance of a patch's features from the mean of all patches.
ANYWHERE = 0.8  # for the one patch that is furthest from every known one
EVERYWHERE = 0.2  # on average, beyond what each place showed from this pose

STRIDE = 5  # pixels; a patch is two strides each way
TILES = (THUMBNAIL[0] // STRIDE, THUMBNAIL[1] // STRIDE)
LAYERS = 3
SPREAD = 2.0  # standard deviations within which a feature is as usual
REMEMBERED, KNOWN = 256, 192  # pictures that are searched for patches unlike each other, and patches kept

_PIXELS = np.arange(np.prod(THUMBNAIL)).reshape(THUMBNAIL)
_PATCHES = np.array(
    [
        _PIXELS[top * STRIDE :, left * STRIDE :][: 2 * STRIDE, : 2 * STRIDE].ravel()
        for top, left in np.ndindex(TILES[0] - 1, TILES[1] - 1)
    ]
)


class Student(CameraScorer):
    """Only a class from `taught` can be fitted. A fitted one carries its network among its arrays."""

    name = "student"
    findings = (
        "the {} camera shows something unlike anything in the demonstrations; clear the workspace",
        "the {} camera's scene is unlike any seen from this pose; check that it is the right one and has not moved",
    )
    network: ClassVar[Arrays] = {}

    @classmethod
    def taught(cls, network: Arrays) -> type["Student"]:
        """`network` has "weights0", "bias0" and so on, from `patches` to features, with a ReLU between layers."""
        return type(cls.__name__, (cls,), {"network": network})

    @classmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays | None:
        return super().fit(layout, episodes) if cls.network else None

    @classmethod
    def learn(cls, pictures: Pixels, pools: Indices) -> Arrays:
        blocks = np.split(pictures, range(BLOCK, len(pictures), BLOCK))
        seen = np.concatenate([embed(cls.network, block) for block in blocks])
        middle, deviation = zip(*((seen[pool].mean(axis=0), seen[pool].std(axis=0)) for pool in pools), strict=True)
        some = seen[:: -(-len(seen) // REMEMBERED)].reshape(-1, seen.shape[2])
        known = some[spread(some.astype(float), KNOWN, ANYWHERE / 8)[0]]
        return {**cls.network, "known": known, "middle": np.array(middle), "reach": SPREAD * np.array(deviation)}

    def look(self, arrays: Arrays) -> Look:
        known = np.ascontiguousarray(arrays["known"].T)
        half_norms = (known * known).sum(axis=0) / 2

        def measure(anchors: Indices, pictures: Pixels, out: Floats) -> None:
            features = embed(arrays, pictures)
            # A patch that was seen anywhere is known everywhere, so the task's object may lie anywhere.
            new = features - arrays["known"].take((features @ known - half_norms).argmax(axis=2), 0)
            out[:, 0] = np.sqrt((new * new).sum(axis=2).max(axis=1)) / ANYWHERE
            away = np.abs(features - arrays["middle"].take(anchors, 0))
            beyond = np.maximum(away - arrays["reach"].take(anchors, 0), 0)
            out[:, 1] = np.sqrt((beyond * beyond).sum(axis=2)).mean(axis=1) / EVERYWHERE

        return measure


def patches(pictures: Pixels) -> Singles:
    """(N, patches, values) overlapping squares, row by row, relative to their picture's mean brightness."""
    flat = pictures.reshape(len(pictures), -1).astype(np.float32)
    flat /= flat.mean(axis=1, keepdims=True) + BLACK
    flat -= 1
    return flat.take(_PATCHES, 1)


def embed(network: Arrays, pictures: Pixels) -> Singles:
    """(N, patches, features)."""
    values = patches(pictures)
    for layer in range(LAYERS):
        values = (np.maximum(values, 0) if layer else values) @ network[f"weights{layer}"] + network[f"bias{layer}"]
    return values
