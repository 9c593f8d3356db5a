"""A constraint that answers safe, unsafe or unknown by itself, where a scorer leaves that to the shared threshold."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from safety_gate.decision import Cause
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Layout
from safety_gate.scorers.base import Arrays


class Certifier(ABC):
    """It keeps no state between calls. One that raises is a detector failure, and a shadow gate enforces it too."""

    name: ClassVar[str]

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self.layout = layout
        self.arrays = arrays

    @abstractmethod
    def certify(self, origin: Floats, rows: Floats, estimates: Mapping[str, Estimate]) -> Cause | None:
        """None when it is safe to run these (K, J) rows, the first of them now.

        `origin` is the (J,) command that they go on from. The measurement would not do: it sags and trails.
        `estimates` has only the channels that are fresh and valid.
        """
