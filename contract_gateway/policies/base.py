"""What a policy is to the gateway: a declaration, and a function from an observation to a chunk."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.messages import Contract
from safety_gate.estimate import Estimate
from safety_gate.layout import Floats, Pixels


@dataclass(frozen=True)
class Observation:
    """One tick in the declared order and units. Every required channel is valid and fresh."""

    joints: Floats  # (J,)
    frames: Mapping[str, Pixels]  # (height, width, 3) RGB, read-only; an optional camera that is out is absent
    contract: Contract
    earlier: tuple["Observation", ...] = ()  # the `history - 1` ticks before, oldest first
    estimates: Mapping[str, Estimate] = field(default_factory=dict)  # absent like a frame


class PolicyUnavailable(ConnectionError):
    """Raised by `act` for a trouble that may pass, such as a server that does not answer. The arm holds meanwhile."""


class Policy(ABC):
    declaration: Declaration

    @abstractmethod
    def act(self, observation: Observation) -> ArrayLike:
        """(K, J) absolute joint targets, one per tick. Row 0 is the action for the observation's own tick."""

    def reset(self) -> None:  # noqa: B027 (a stateless policy needs none)
        """A new episode starts."""
