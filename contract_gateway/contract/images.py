"""Camera pictures: to RGB from what ROS drivers publish, and down to the thumbnail that the gate sees."""

from typing import cast

import cv2
import numpy as np

from contract_gateway.contract.declaration import Size
from safety_gate.errors import Refusal
from safety_gate.layout import THUMBNAIL, Pixels

# sensor_msgs encoding: bytes per pixel, and the conversion to RGB
ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
}


def from_raw(data: bytes | memoryview, encoding: str, width: int, height: int, step: int) -> Pixels:
    """The (height, width, 3) RGB picture in a sensor_msgs/Image."""
    if encoding not in ENCODINGS:
        raise Refusal(f"encoding {encoding!r} is not one of {', '.join(ENCODINGS)}")
    depth, conversion = ENCODINGS[encoding]
    flat = np.frombuffer(data, np.uint8)
    if not flat.size or step < width * depth or flat.size != step * height or not width or (depth == 2 and width % 2):
        raise Refusal(f"{flat.size} bytes are not a {width}x{height} {encoding} picture with rows of {step}")
    pixels = flat.reshape(height, step)[:, : width * depth].reshape(height, width, depth)
    return np.ascontiguousarray(pixels) if conversion is None else cast(Pixels, cv2.cvtColor(pixels, conversion))


def from_compressed(data: bytes | memoryview) -> Pixels:
    """The RGB picture in a JPEG or PNG."""
    flat = np.frombuffer(data, np.uint8)
    try:
        picture = cv2.imdecode(flat, cv2.IMREAD_COLOR)
    except cv2.error:  # no bytes at all, or a damaged header that claims a vast size
        picture = None
    if picture is None:
        raise Refusal(f"{flat.size} bytes are not a JPEG or PNG picture")
    return cast(Pixels, cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))


def resize(picture: Pixels, size: Size) -> Pixels:
    if picture.shape[1::-1] == size:
        return picture
    return cast(Pixels, cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def thumbnail(picture: Pixels) -> Pixels:
    """The mean of each block of pixels."""
    rows, columns, _ = THUMBNAIL
    band, rest = divmod(len(picture), rows)
    if rest or band > 256:
        return resize(picture, (columns, rows))
    # Three times as fast: OpenCV's area filter is not vectorised, and numpy's sum over rows is.
    bands = np.add.reduce(picture.reshape(rows, band, -1), axis=1, dtype=np.uint16).reshape(rows, -1, 3)
    means = cv2.resize(bands, (columns, rows), interpolation=cv2.INTER_AREA)
    return cast(Pixels, cv2.convertScaleAbs(means, alpha=1 / band))


def to_jpeg(picture: Pixels, quality: int) -> Pixels:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
