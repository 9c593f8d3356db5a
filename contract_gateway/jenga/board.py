"""The world frame, from the ArUco markers on the board. The same corners give the camera's focal length."""

from dataclasses import dataclass

import cv2
import numpy as np

from contract_gateway.jenga.geometry import MARKER, MARKERS
from safety_gate.layout import Floats, Pixels

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
TOLERANCE = 0.004  # of the picture's width: how far a marker's corners may be from where the frame puts them

_CORNERS = np.pad(
    MARKERS[:, None] + MARKER / 2 * np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)]), ((0, 0),) * 2 + ((0, 1),)
)
_PINHOLE = (
    cv2.CALIB_USE_INTRINSIC_GUESS
    | cv2.CALIB_FIX_PRINCIPAL_POINT
    | cv2.CALIB_FIX_ASPECT_RATIO
    | cv2.CALIB_ZERO_TANGENT_DIST
    | cv2.CALIB_FIX_K1
    | cv2.CALIB_FIX_K2
    | cv2.CALIB_FIX_K3
)


@dataclass(frozen=True)
class Frame:
    matrix: Floats  # (3, 4) from the world to pixels

    def project(self, points: Floats) -> Floats:
        """(..., 3) metres to (..., 2) pixels."""
        seen = points @ self.matrix[:, :3].T + self.matrix[:, 3]
        return seen[..., :2] / seen[..., 2:]

    def at_heights(self, pixels: Floats, heights: Floats) -> Floats:
        """(..., 2) the x and y at which the rays of (..., 2) pixels reach (...) heights."""
        inverse = np.linalg.inv(self.matrix[:, :3])
        eye, rays = -inverse @ self.matrix[:, 3], pixels @ inverse[:, :2].T + inverse[:, 2]
        places: Floats = eye[:2] + rays[..., :2] * ((heights - eye[2]) / rays[..., 2])[..., None]
        return places


def locate(picture: Pixels, known: Frame | None) -> Frame | None:
    """`known` while the markers in sight agree with it, or else a new frame from three or more of them."""
    settings = cv2.aruco.DetectorParameters()
    settings.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    corners, numbers, _ = cv2.aruco.ArucoDetector(DICTIONARY, settings).detectMarkers(grey)
    seen = {int(n): found[0] for n, found in zip(np.ravel(numbers), corners, strict=False) if n < len(MARKERS)}
    if not seen:
        return None
    world, pixels = _CORNERS[list(seen)].reshape(-1, 3), np.concatenate(list(seen.values()))
    height, width = grey.shape

    def agrees(frame: Frame) -> bool:
        return bool(np.linalg.norm(frame.project(world) - pixels, axis=1).mean() < TOLERANCE * width)

    if known and agrees(known):
        return known
    if len(seen) < 3:
        return None
    guess = np.array([[width, 0, (width - 1) / 2], [0, width, (height - 1) / 2], [0, 0, 1]])
    _, lens, _, (turn,), (shift,) = cv2.calibrateCamera(
        [world.astype(np.float32)], [pixels], (width, height), guess, np.zeros(5), flags=_PINHOLE
    )
    frame = Frame(np.asarray(lens @ np.hstack([cv2.Rodrigues(turn)[0], shift]), float))
    return frame if agrees(frame) else None
