"""What comes out of a step of the gate."""

from typing import Literal

import msgspec

State = Literal["safe", "unsafe", "unknown"]
Outcome = Literal["execute", "limit", "hold"]
Stage = Literal["sensor", "policy", "scorer", "gate", "arm", "operator"]


class Cause(msgspec.Struct, frozen=True):
    """Why a constraint is not safe, or why a command was limited."""

    kind: str  # one word for programs, such as "stale"
    stage: Stage  # where the trouble lies
    state: State
    detail: str  # a sentence for people
    channel: str = ""  # the channel or joint
    value: float | None = None
    limit: float | None = None
    latches: bool = False


class Score(msgspec.Struct, frozen=True):
    """One scorer's verdict on the calibrated scale, which all scorers share. A failure scores +inf."""

    scorer: str
    value: float
    part: str = ""  # the joint or camera that scored highest
    failure: str = ""


class Decision(msgspec.Struct, frozen=True):
    """Joint values are in the gate's units. `command` is None until the first certified action: send nothing."""

    time: float
    outcome: Outcome
    command: tuple[float, ...] | None
    cause: Cause | None
    certificates: dict[str, State]
    proposed: tuple[float, ...] | None = None
    proposal: int | None = None  # the number of the proposal that `proposed` is a row of
    scores: tuple[Score, ...] = ()
    threshold: float | None = None
    shadow: bool = False
    latched: bool = False
    errand: str = ""  # "recover" or "park" while the gate itself moves the arm
    dropped: int = 0  # late, repeated, foreign and premature proposals so far
    refusal: str = ""  # why an operator's order in this step was refused

    def __str__(self) -> str:
        marks = " (latched)" * self.latched + " (shadow gate)" * self.shadow
        return f"{self.outcome.upper()}{marks}  {self.cause.detail if self.cause else ''}".rstrip()
