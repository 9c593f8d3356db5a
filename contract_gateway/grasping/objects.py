"""Objects to grasp. Colour tells the material, which tells friction and density only roughly."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

Objects = Literal["familiar", "unseen"]
SHAPES: dict[Objects, tuple[str, ...]] = {
    "familiar": ("block", "can", "rod", "egg", "hammer", "ridge"),
    "unseen": ("ball", "dumbbell", "corner", "tee"),
}
MATERIALS = (  # RGB, friction, kg/m3
    ((0.85, 0.2, 0.15), 0.9, 1100),  # rubber
    ((0.8, 0.6, 0.2), 0.45, 650),  # wood
    ((0.2, 0.7, 0.3), 0.25, 1200),  # plastic
    ((0.25, 0.4, 0.85), 0.18, 5000),  # metal
)
UNSEEN_SPREAD = 0.3  # of the logarithms of friction and density
HEAVIEST = 0.3  # kg: about what the arm can lift
PATCH = ((0.2, -0.035), (0.24, 0.035))


@dataclass(frozen=True)
class Item:
    """Metres, radians and kilograms. Its length lies along `yaw`."""

    shape: str
    x: float
    y: float
    yaw: float
    length: float
    width: float
    height: float
    friction: float
    mass: float
    colour: tuple[float, ...]

    def body(self) -> str:
        """MJCF, standing on the table."""
        surface = (
            f'priority="2" condim="4" friction="{self.friction} {0.003 * self.friction}" solref="0.008 1" '
            f'solimp="0.95 0.99 0.001" rgba="{_numbers(self.colour)} 1"'
        )
        geoms = "".join(
            f'<geom type="{kind}" size="{_numbers(size)}" pos="{_numbers(at)}" euler="{_numbers(turn)}" '
            f'mass="{share * self.mass}" {surface}/>'
            for kind, size, at, turn, share in self._parts()
        )
        return f'<body name="item" pos="{self.x} {self.y} 0" euler="0 0 {self.yaw}"><freejoint/>{geoms}</body>'

    def _parts(self) -> list[tuple[str, tuple[float, ...], tuple[float, ...], tuple[float, ...], float]]:
        """Each primitive's kind, half sizes, place, turn and share of the mass."""
        a, b, c = self.length / 2, self.width / 2, self.height / 2
        upright, lying, ball = (0, 0, 0), (0, math.pi / 2, 0), min(b, 0.022)
        thin, roof = min(b, c, 0.008), min(b, 0.02) / math.sqrt(2)
        shapes: dict[str, list[tuple[str, tuple[float, ...], tuple[float, ...], tuple[float, ...], float]]] = {
            "block": [("box", (a, b, c), (0, 0, c), upright, 1)],
            "can": [("cylinder", (b, c), (0, 0, c), upright, 1)],
            "rod": [("capsule", (0.7 * b, 0.8 * a), (0, 0, 0.7 * b), lying, 1)],
            "egg": [("ellipsoid", (a, b, min(b, c)), (0, 0, min(b, c)), upright, 1)],
            "hammer": [
                ("box", (a, b / 2, thin), (0, 0, thin), upright, 0.25),
                ("box", (0.01, b, c), (a - 0.01, 0, c), upright, 0.75),
            ],
            "ridge": [  # a square bar on its edge, sunk in a plate: from above it looks like a block
                ("box", (a, b, 0.002), (0, 0, 0.002), upright, 0.3),
                ("box", (a, roof, roof), (0, 0, roof * math.sqrt(2) + 0.001), (math.pi / 4, 0, 0), 0.7),
            ],
            "ball": [("sphere", (ball,), (0, 0, ball), upright, 1)],
            "dumbbell": [
                ("capsule", (0.4 * ball, a), (0, 0, 0.7 * ball), lying, 0.2),
                *(("sphere", (0.7 * ball,), (end, 0, 0.7 * ball), upright, 0.4) for end in (-a, a)),
            ],
            "corner": [
                ("box", (a, b / 2, c), (0, -b / 2, c), upright, 0.6),
                ("box", (b / 2, b, c), (a - b / 2, b / 2, c), upright, 0.4),
            ],
            "tee": [
                ("box", (a, b / 2, c), (0, -b / 2, c), upright, 0.6),
                ("box", (b / 2, b, c), (0, b / 2, c), upright, 0.4),
            ],
        }
        return shapes[self.shape]


def draw(random: np.random.Generator, objects: Objects = "familiar") -> Item:
    colour, friction, density = MATERIALS[random.integers(len(MATERIALS))]
    x, y = random.uniform(*PATCH)
    length, width, height = random.uniform((0.04, 0.018, 0.008), (0.085, 0.056, 0.045))
    slick, dense = np.exp(random.normal(0, UNSEEN_SPREAD, 2))
    mass = min(HEAVIEST, 0.7 * length * width * height * density * dense)
    tint = tuple((colour + random.uniform(-0.05, 0.05, 3)).tolist())
    shape, yaw = str(random.choice(SHAPES[objects])), random.uniform(-math.pi, math.pi)
    return Item(shape, x, y, yaw, length, width, height, friction * slick, mass, tint)


def _numbers(values: tuple[float, ...]) -> str:
    return " ".join(map(str, values))
