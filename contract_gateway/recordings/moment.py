"""A recording of any kind, as the steps that a gate takes through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from contract_gateway.contract.messages import Contract
from safety_gate.decision import Decision
from safety_gate.events import Notice, Proposed
from safety_gate.layout import Floats, Pixels


@dataclass(slots=True)
class Moment:
    """What a gate is given in one step. Joint values are in the units of the recording's schema."""

    episode: int
    now: float
    contract: Contract | None
    proposals: Sequence[Proposed]
    followed: Floats | None  # the command that the recorded arm had after this step
    notices: Sequence[Notice] = ()
    frames: Mapping[str, Pixels] = field(default_factory=dict)  # full size, if they were asked for
    failures: Mapping[str, str] = field(default_factory=dict)  # by scorer, how it failed
    figures: Mapping[str, float] = field(default_factory=dict)  # of the proposal that is running
    unattended: bool = False  # a hold here stops nothing: no consumer has come yet, or the last one said goodbye
    # Only the flight recorder knows the rest.
    recorded: Decision | None = None
    restart: bool = False  # the gate started here
    after_gap: bool = False  # the step before this one is not in the recording
    incomplete: bool = False  # a message that this step consumed is not in the recording
