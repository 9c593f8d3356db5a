"""From pictures of one coloured object on a grey table to its anchor, and to one observation for each camera."""

import math
from typing import cast

import cv2
import numpy as np

from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Pixels
from safety_gate.outcome.grasp import AREA
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import snap

SIZE = (96, 96)
CENTRE = (0.22, 0.0)  # every camera aims here
FIELD, DISTANCE = 0.18, 0.5  # m: what a picture spans there, and how far away its camera is
SIDES = {"front": 0.0, "left": math.radians(110), "right": math.radians(-110)}  # bearings from CENTRE
VIEWS = ("top", *SIDES)
CELLS, CROP = 14, 0.098  # the silhouette is CELLS square, over CROP metres
FEATURES = CELLS**2 + 7
CHROMA = 25  # levels between a pixel's strongest and weakest colour, from which it is the object's
FEWEST = 12  # pixels

_PIXEL = FIELD / SIZE[0]


def check_model(model: OutcomeModel) -> None:
    if (model.views, model.arrays["observation_centre"].shape[1], model.candidates.shape[1]) != (VIEWS, FEATURES, 3):
        raise Refusal(
            f"The grasp scene gives {FEATURES} values for each of {', '.join(VIEWS)}, and this model was trained on "
            "another kind of table. It needs tables and a belief node of your own."
        )


def locate(top: Pixels) -> Floats | None:
    """The (3,) anchor: the silhouette's centre and the direction in which it is narrowest. None: nothing is there."""
    moments = cv2.moments(_silhouette(top), binaryImage=True)
    if moments["m00"] < FEWEST:
        return None
    column, row = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    place = CENTRE + _PIXEL * (np.array([column, row]) - (SIZE[0] - 1) / 2) * (1, -1)
    if (place < AREA[0]).any() or (place > AREA[1]).any():
        return None
    return snap(np.append(place, math.atan2(2 * moments["mu11"], moments["mu02"] - moments["mu20"]) / 2))


def describe(view: str, picture: Pixels, anchor: Floats) -> Floats:
    """(FEATURES,): the silhouette around the anchor, the object's colour, and the anchor itself."""
    mask = _silhouette(picture)
    offset = complex(*(anchor[:2] - CENTRE)) / _PIXEL
    if view == "top":
        middle, turn = offset.conjugate(), np.exp(-1j * anchor[2])
    else:  # upright, about the point of the table under the anchor
        middle, turn = complex((offset * np.exp(-1j * SIDES[view])).imag, 0), 1
    fine = 4 * CELLS
    step = turn * CROP / fine / _PIXEL
    corner = middle + (SIZE[0] - 1) / 2 * (1 + 1j) - step * (fine - 1) / 2 * (1 + 1j)
    warp = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    crop = cv2.warpAffine(mask, warp, (fine, fine), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    cells = cv2.resize(crop, (CELLS, CELLS), interpolation=cv2.INTER_AREA).ravel() / 255
    colour = np.array(cv2.mean(picture, mask)[:3])
    place = (anchor[:2] - CENTRE) / CROP
    return np.concatenate([cells, colour / (colour.max() + 1), place, [math.cos(anchor[2]), math.sin(anchor[2])]])


def _silhouette(picture: Pixels) -> Pixels:
    red, green, blue = cv2.split(picture)
    chroma = cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
    return cast(Pixels, cv2.threshold(chroma, CHROMA, 255, cv2.THRESH_BINARY)[1])
