"""The protocol that every scorer follows, built in or a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode, Steps

Arrays = Mapping[str, NDArray[Any]]


class Scorer(ABC):
    """Says how unlike the good runs a step is. It keeps no state between calls, which makes replay exact."""

    name: ClassVar[str]  # the cause that a hold by this scorer is given
    latches: ClassVar[bool] = False  # whether its hold waits for an operator

    parts: tuple[str, ...]  # the joint or camera that each column of a score blames
    history: int = 0  # how many earlier steps it reads
    patience: int = 1  # a step counts as the lowest score of this many in a row (fewer at the start)

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self.layout = layout
        self.arrays = arrays

    @classmethod
    @abstractmethod
    def fit(cls, layout: Layout, episodes: Sequence[Episode]) -> Arrays | None:
        """Learn plain numeric arrays, or None when these episodes have nothing that this scorer reads."""

    @abstractmethod
    def score(self, steps: Steps) -> Floats:
        """(steps.count, len(parts)) finite scores of zero or more; higher is stranger."""

    def explain(self, column: int) -> str:
        """What a high score in this column means, for the message of a hold."""
        return f"{self.parts[column]} is unlike the demonstrations"
