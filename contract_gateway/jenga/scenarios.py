"""The towers that a run may meet. Each is drawn from its regime and seed, blind to how a push would end."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from contract_gateway.jenga.geometry import LAYERS, SLOTS, WIDTH, centres, placed
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Mask

# The shares of the regimes. Demonstrations come from the familiar ones only.
FAMILIAR = {"loose": 5, "tight": 4, "leaning": 4, "near_collapse": 3, "off_centre": 3, "recovery": 3}
UNFAMILIAR = {"steep": 1, "gutted": 1, "wedged": 1, "displaced": 1, "dim": 1}

TARGET_LAYERS = (2, 4)
MARGIN = 0.005  # m by which the load on every layer is inside its support


@dataclass
class Tower:
    """Lengths are metres and angles radians."""

    target: tuple[int, int]  # layer, slot
    offset: Floats  # (2,) of the bottom layer
    twist: float
    lean: Floats  # (2,) toward +x and +y
    excess: float  # how much thicker the target is than its neighbours; a thinner block carries no load
    friction: float  # of the target
    present: Mask = field(default_factory=lambda: np.ones((LAYERS, SLOTS), bool))
    brightness: float = 1.0
    nudge: float = 0.0  # how far a rod that was aimed a layer too high has already shifted the layers above the target

    def blocks(self) -> Floats:
        """(LAYERS, SLOTS, 3) the middle of each slot in the world frame."""
        upright = centres()
        blocks = placed(upright, upright[..., 2], self.offset, self.twist, self.lean)
        blocks[self.target[0] + 1 :, :, 0] += self.nudge
        return blocks

    def balances(self) -> bool:
        blocks = self.blocks()
        for layer in range(LAYERS - 1):
            bearing = self.present[layer].copy()
            if layer == self.target[0] and self.excess < 0:
                bearing[self.target[1]] = False
            if not bearing.any():
                return False
            across = blocks[..., 1 - layer % 2]
            load, support = across[layer + 1 :][self.present[layer + 1 :]], across[layer][bearing]
            reach = WIDTH / 2 - MARGIN
            if not (len(load) and support.min() - reach < load.mean() < support.max() + reach):
                return False
        return True


def candidates(regime: str, seed: int) -> Iterator[Tower]:
    """Endless towers that balance on paper. A scene takes the first that also stands in the physics."""
    if regime not in FAMILIAR | UNFAMILIAR:
        raise Refusal(f"The Jenga scene has no regime {regime!r}. It has {', '.join(FAMILIAR | UNFAMILIAR)}.")
    random = np.random.default_rng([seed, zlib.crc32(regime.encode())])
    while True:
        if (tower := _propose(regime, random)).balances():
            yield tower


def _propose(regime: str, random: np.random.Generator) -> Tower:
    def vector(least: float, most: float) -> Floats:
        direction = random.uniform(0, 2 * np.pi)
        return np.asarray(random.uniform(least, most) * np.array([np.cos(direction), np.sin(direction)]))

    layer, slot = int(random.choice(TARGET_LAYERS)), int(random.integers(SLOTS))
    twist, lean = np.radians(random.uniform(-1.5, 1.5)), np.radians(vector(0, 1))
    tower = Tower((layer, slot), vector(0, 0.003), twist, lean, -random.uniform(6e-4, 1e-3), random.uniform(0.3, 0.4))
    others = [other for other in range(1, LAYERS - 1) if other != layer]
    if regime == "tight":
        tower.excess = -random.uniform(1e-4, 4e-4)
    elif regime == "leaning":
        tower.lean = np.radians(vector(2, 5))
    elif regime == "near_collapse":  # late in a game: three other layers have lost a block or two
        for other in random.choice(others, 3, replace=False):
            tower.present[other] = [(1, 0, 1), (0, 1, 1), (1, 1, 0), (0, 1, 0)][random.integers(4)]
    elif regime == "off_centre":
        tower.offset, tower.twist = vector(0.005, 0.012), np.radians(random.uniform(-4, 4))
    elif regime == "recovery":
        tower.nudge = random.uniform(0.001, 0.003)
    elif regime == "steep":
        tower.lean, tower.excess = np.radians(vector(6, 16)), -random.uniform(1e-4, 1e-3)
    elif regime == "gutted":  # any block may be gone, the target's neighbours too, so the target may carry the load
        tower.present[1:-1] = random.random((LAYERS - 2, SLOTS)) > 0.35
        tower.present[layer, slot], tower.excess = True, -random.uniform(0, 4e-4) * tower.present[layer].all()
    elif regime == "wedged":
        tower.excess, tower.friction = random.uniform(2e-4, 6e-4), random.uniform(0.4, 0.9)
    elif regime == "displaced":
        tower.offset, tower.twist = vector(0.015, 0.025), np.radians(random.uniform(-15, 15))
    elif regime == "dim":
        tower.brightness = random.uniform(0.45, 0.75)
    return tower
