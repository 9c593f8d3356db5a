"""Where the marked cube is, from two pictures: each red cube is a hypothesis, and the mark decides between them."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from contract_gateway.contract import readouts
from contract_gateway.sim.lookalike.cameras import CAMERAS, Pinhole
from contract_gateway.sim.world import CUBE
from safety_gate.estimate import BASE, Estimate, Hypothesis, Miss, Provenance, Reading
from safety_gate.frames import express, flat
from safety_gate.kinematics import PAN
from safety_gate.layout import Floats, Pixels

CHANNEL = "cube"
SAME = 0.03  # m within which two cameras see one cube
SIGMA, SIGMA_PER_GAP = 0.0004, 0.015  # m for a whole cube, and more for the share of its outline that is missing
SHARED = 0.3  # the correlation of the cameras' errors: both take the cube's size and turn on trust
DETECTION = 0.95  # of the mark, on a face in full view
MARKED = 500.0  # the likelihood ratio of a mark that is seen
NEITHER = 0.002  # the chance that the cube is not among two or more that are seen
MOST = 8  # blobs a picture


class Blob(NamedTuple):
    reading: Reading
    whole: bool
    marked: bool


def estimate(pictures: Mapping[str, Pixels]) -> Estimate:
    """From whichever of the cameras have a picture, in metres in the frame of the first that sees a cube."""
    groups: list[list[Blob]] = []
    for camera in (camera for name, camera in CAMERAS.items() if name in pictures):
        for blob in _blobs(camera, pictures[camera.name]):
            near = (group for group in groups if math.dist(group[0].reading.values, blob.reading.values) < SAME)
            if group := next(near, None):
                group.append(blob)
            else:
                groups.append([blob])
    if not groups:
        return Estimate(problem="no camera sees a cube. Clear their view.", observability="unobservable")
    sources = tuple(dict.fromkeys(blob.reading.source for group in groups for blob in group))
    provenance = Provenance(sources, (("top", "side", SHARED),), "lookalike", "simulated", "nominal")
    odds = [MARKED if any(blob.marked for blob in group) else 1.0 for group in groups]
    total = sum(odds) + (1.0 if len(groups) == 1 else 2 * NEITHER)  # one of the two cubes may be out of sight
    hypotheses = tuple(
        readouts.fuse(_hypothesis(group, each / total), provenance) for group, each in zip(groups, odds, strict=True)
    )
    found = Estimate(hypotheses=hypotheses, unit="m", frame=BASE, provenance=provenance)
    best, both = readouts.likeliest(found), all(len(group) > 1 for group in groups)
    found = replace(
        found, values=best.values, covariance=best.covariance, observability="observable" if both else "partial"
    )
    return express(found, CAMERAS[sources[0]].frame)


def _hypothesis(group: list[Blob], weight: float) -> Hypothesis:
    blank = any(blob.reading.source == "side" and blob.whole and not blob.marked for blob in group)
    readings, misses = tuple(blob.reading for blob in group), (Miss("side", DETECTION),) * blank
    return Hypothesis(
        weight, readings[0].values, (), readings, misses, lifecycle="tracked" if group[1:] else "occluded"
    )


def _blobs(camera: Pinhole, picture: Pixels) -> Iterator[Blob]:
    red, green, blue = cv2.split(picture)
    warm = (cv2.subtract(red, blue) > 45).astype(np.uint8)
    _, labels, boxes, centres = cv2.connectedComponentsWithStats(warm)
    yellow = np.bincount(np.asarray(labels, np.int32)[cv2.subtract(green, blue) > 45], minlength=len(boxes))
    for label in 1 + np.argsort(-boxes[1:, cv2.CC_STAT_AREA])[:MOST]:
        place = camera.hit(centres[label], CUBE / 2)
        gap = abs(boxes[label, cv2.CC_STAT_AREA] / _outline(camera, place) - 1)
        if gap < 0.6:
            sigma = SIGMA + SIGMA_PER_GAP * max(0.0, gap - 0.06)
            covariance = flat(np.diag(np.square([sigma, sigma, SIGMA])))
            yield Blob(Reading(camera.name, flat(place), covariance), gap < 0.15, yellow[label] >= 4)


def _outline(camera: Pinhole, place: Floats) -> float:
    """The pixels that a cube here covers, if it faces the arm and nothing hides it."""
    sight = place - camera.position
    level = complex(*sight[:2]) * np.exp(-1j * math.atan2(place[1], place[0] - PAN[0]))
    faces = abs(level.real) + abs(level.imag) + abs(sight[2])
    return float(faces * (CUBE * camera.focal) ** 2 / abs(sight @ camera.axes[:, 2]) ** 3)
