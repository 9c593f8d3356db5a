"""What can go wrong with a camera, and what must not count as wrong, painted into recorded pictures.

Each function takes (T, rows, columns, 3) RGB pictures of any size and returns new ones.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Pixels
from safety_gate.steps import Episode

SKINS = ((236, 188, 160), (198, 140, 108), (141, 92, 64), (92, 58, 42))


def another_scene(pictures: Pixels, random: Generator) -> Pixels:
    """Made-up clutter that is as bright as the real scene, so that brightness does not give it away."""
    patches = random.uniform(0.4, 1.6, (6, 8, 1)) * random.uniform(0.85, 1.15, (6, 8, 3))
    scene = cv2.resize(patches * pictures[0].mean(), pictures.shape[2:0:-1], interpolation=cv2.INTER_CUBIC)
    return np.repeat(_pixels(np.asarray(scene, float))[None], len(pictures), axis=0)


def knock(pictures: Pixels, random: Generator, share: float = 0.15) -> Pixels:
    """The view moved up, down, left or right by `share` of its size. What comes into view mirrors the border."""
    axis, sign = int(random.integers(1, 3)), int(random.choice((-1, 1)))
    size = pictures.shape[axis]
    by = round(share * size)
    sources = np.pad(np.arange(size), by, "symmetric")[by + sign * by :][:size]
    return pictures.take(sources, axis)


def cover(pictures: Pixels, random: Generator, share: float = 0.1) -> Pixels:
    """A box of any colour, anywhere, over `share` of the picture."""
    return _patch(pictures, random, share, random.uniform(0, 255, 3))


def hand(pictures: Pixels, random: Generator, share: float = 0.1) -> Pixels:
    """The same in a skin tone, lit like the scene."""
    skin = np.array(SKINS[random.integers(len(SKINS))], float)
    return _patch(pictures, random, share, skin * min(1.0, float(pictures[0].mean()) / 128))


def lights_off(pictures: Pixels, random: Generator) -> Pixels:
    return _pixels(0.25 * pictures + random.normal(0, 1, pictures.shape[1:]))


def exposure_drift(pictures: Pixels, random: Generator, share: float = 0.15) -> Pixels:
    """Harmless: the light wanders by `share` either way, and its colour by a fifth of that."""
    wave = np.sin(random.uniform(0, math.tau) + np.linspace(0, math.tau, len(pictures)))[:, None, None, None]
    return _pixels(pictures * (1 + share * wave * (1 + random.choice((-0.2, 0.2)) * np.array([1, 0, -1]))))


PAINTERS: Mapping[str, Callable[[Pixels, Generator], Pixels]] = {
    "another_scene": another_scene,
    "knocked_camera": knock,
    "covered": cover,
    "hand": hand,
    "lights_off": lights_off,
}
FAULTS = ("swapped_cameras", *PAINTERS)


def inject(episode: Episode, fault: str, start: int = 0, camera: str | None = None, seed: int = 0) -> Episode:
    """The episode with one of `FAULTS` in `camera`, or else its first, from step `start`. A swap is with the next."""
    names = list(episode.views)
    if fault not in FAULTS:
        raise Refusal(f"There is no camera fault {fault!r}. Pick from {', '.join(FAULTS)}.")
    if len(names) < (needed := 1 if fault in PAINTERS else 2):
        raise Refusal(f"{fault} needs {needed} or more cameras, and the episode has {len(names)}. Pick another fault.")
    camera = camera or names[0]
    if camera not in names:
        raise Refusal(f"The episode has no camera {camera!r}. Pick from {', '.join(names)}.")
    if not 0 <= start < len(episode.states):
        raise Refusal(f"A fault cannot start at step {start}. Pick one from 0 to {len(episode.states) - 1}.")
    views = episode.views
    if fault in PAINTERS:
        tails = {camera: PAINTERS[fault](views[camera][start:], np.random.default_rng(seed))}
    else:
        other = names[(names.index(camera) + 1) % len(names)]
        tails = {camera: views[other][start:], other: views[camera][start:]}
    changed = {name: np.concatenate([views[name][:start], tail]) for name, tail in tails.items()}
    return replace(episode, views={**views, **changed})


def _patch(pictures: Pixels, random: Generator, share: float, colour: Floats) -> Pixels:
    rows, columns = pictures.shape[1:3]
    height = min(rows, round(rows * math.sqrt(share) * random.uniform(0.8, 1.25)))
    width = min(columns, round(share * rows * columns / height))
    top, left = random.integers(rows - height + 1), random.integers(columns - width + 1)
    covered = pictures.copy()
    covered[:, top : top + height, left : left + width] = _pixels(colour * np.linspace(0.85, 1.05, width)[:, None])
    return covered


def _pixels(values: Floats) -> Pixels:
    return np.rint(values).clip(0, 255).astype(np.uint8)
