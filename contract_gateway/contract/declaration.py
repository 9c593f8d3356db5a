"""What each party says about itself before anything moves."""

from typing import Literal

import msgspec

from safety_gate.events import Driver

CONTRACT_VERSION = 1

Units = Literal["degrees", "normalized", "radians"]
Size = tuple[int, int]  # width, height


class Offer(msgspec.Struct, frozen=True):
    """What an estimated channel says besides its values, and so what a consumer must read or declare dropped."""

    queries: dict[str, float] = {}  # each with the weight of its loss; see `queries.IMPLIES`
    unit: str = ""  # of its values in the base frame, as a dataset holds them
    version: int = 1


class Schema(msgspec.Struct, frozen=True):
    """What a robot offers, or what a gate was fitted for."""

    joints: tuple[str, ...]
    rate: float
    units: Units | None  # None: never stated, which is enough for replay but not for an arm
    cameras: dict[str, Size] = {}
    calibration: dict[str, dict[str, int]] = {}  # LeRobot's calibration by joint, where there is one
    version: int = CONTRACT_VERSION
    estimates: dict[str, int] = {}  # by estimated channel, how many values it has
    offers: dict[str, Offer] = {}  # by estimated channel; only a robot has them

    @property
    def channels(self) -> tuple[str, ...]:
        """Besides the joints."""
        return (*self.cameras, *self.estimates)


class Statistics(msgspec.Struct, frozen=True):
    """Per-joint mean and spread of the measured positions in some training data."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Obligation(msgspec.Struct, frozen=True):
    """How a consumer promises to answer one condition of a channel. The audit holds it to that."""

    channel: str
    when: Literal["reframed", "permuted", "ambiguous", "uncertain", "unobservable", "old", "invalid"]
    response: Literal["same", "fallback"]  # the same action, or none that moves the arm
    age: float = 0.0  # seconds from which the channel is "old"


class Declaration(msgspec.Struct, frozen=True):
    """What a consumer reads and how it acts. `schema.channels` are those that it reads.

    Datasets and checkpoints do not store units. A consumer that leaves them None takes the gate's, and must then
    show by its `statistics` that it was trained on data like the gate's. One without its training data also
    leaves `joints` empty, `rate` 0 and perhaps a size (0, 0); its statistics must then be those of the gate's own data.
    """

    name: str
    driver: Driver
    schema: Schema
    optional: tuple[str, ...] = ()  # channels that it can act without
    dropped: tuple[str, ...] = ()  # channels, or `channel.query`, that it knowingly ignores
    max_age: dict[str, float] = {}  # by channel, where it needs fresher data than the robot's limit
    history: int = 1  # consecutive ticks per observation
    statistics: Statistics | None = None
    queries: dict[str, tuple[str, ...]] = {}  # by estimated channel, what it reads besides the values
    obligations: tuple[Obligation, ...] = ()
    versions: dict[str, tuple[int, ...]] = {}  # by estimated channel, those that it reads or adapts; by default 1
