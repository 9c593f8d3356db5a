"""What the tower channel carries."""

from dataclasses import astuple, dataclass

import numpy as np

from contract_gateway.jenga.geometry import LAYERS, SLOTS
from safety_gate.layout import Floats

CHANNEL, CAMERA = "tower", "corner"
EMPTY, UNKNOWN, OCCUPIED = 0.0, 0.5, 1.0
_WIDTHS = (3, 1, 1, 1, 2, 1, 2, 2, 1, 2, LAYERS * SLOTS)
SIZE = sum(_WIDTHS)
AIM = 4  # the first values say where to push and which way, and are all that the policy needs


@dataclass(frozen=True)
class TowerState:
    """Millimetres and degrees in the world frame. Each field is (..., n), so this holds one reading or a series."""

    face: Floats  # (3) the middle of the near end of the target's slot
    twist: Floats  # (1) of the tower about z
    layer: Floats  # (1) of the target
    slot: Floats  # (1)
    offset: Floats  # (2) of the bottom layer
    travel: Floats  # (1) how far the target has been pushed
    lean: Floats  # (2) toward +x and +y
    slip: Floats  # (2) of the layers above the target, beyond what the lean explains
    swivel: Floats  # (1) their turn, beyond the twist
    drift: Floats  # (2) per second, of the top layer; zero in the first picture
    slots: Floats  # (LAYERS * SLOTS) EMPTY, UNKNOWN or OCCUPIED, layer by layer

    @classmethod
    def unpack(cls, values: Floats) -> "TowerState":
        return cls(*np.split(values, np.cumsum(_WIDTHS)[:-1], axis=-1))

    def pack(self) -> tuple[float, ...]:
        return tuple(np.concatenate(astuple(self)).tolist())
