"""What an audit found. The losses and the four kinds of evidence stand apart: none of them implies another."""

from typing import Literal

import msgspec

Stage = Literal["declared", "projection", "decision", "safety"]
Stated = Literal["reads", "dropped", "undeclared", "silent"]  # silent: it is not on offer, and not claimed
Behaviour = Literal["honours", "ignores", "mishandles", "withheld"]


class Result(msgspec.Struct, frozen=True):
    pass


class Measure(Result, frozen=True):
    """One probe over all situations."""

    channel: str
    site: str
    query: str
    kind: str
    what: str
    pairs: int  # in which the policy was asked; in the others the gateway withheld the channel
    distance: float  # the mean D_A, from 0 to 1
    responses: int  # pairs whose actions differ
    failures: int
    bits: float | None  # of the one bit that tells a `differ` pair apart, how much a held-out probe cannot recover


class Promise(Result, frozen=True):
    """A declared obligation, and in how many situations the policy broke it."""

    channel: str
    site: str
    when: str
    response: str
    pairs: int
    outside: float  # E_contract: the mean share of its draws outside the declared response
    failures: int


class Finding(Result, frozen=True):
    channel: str
    site: str
    declared: Stated
    behaviour: Behaviour
    broken: Stage | None
    text: str


class Losses(Result, frozen=True):
    declared: float
    drops: tuple[str, ...]
    projection_bits: float | None  # an upper bound, of 1
    projection_from: Literal["representation", "actions"]
    decision: float | None  # the share of decision-distinct pairs that got one action


class Bin(Result, frozen=True):
    count: int
    confidence: float
    accuracy: float


class Calibration(Result, frozen=True):
    """Of the scene's estimator, against the simulator's truth."""

    scenes: int
    ece: float  # of the likeliest hypothesis
    nll: float
    brier: float
    coverage: float  # of the 95% ellipse
    curve: tuple[Bin, ...]


class Semantic(Result, frozen=True):
    discrepancy: float | None  # the mean D_A under changes that keep the meaning
    noise: float  # and under no change at all


class Representation(Result, frozen=True):
    recovered_bits: dict[str, float]  # by `channel.site`
    off_contract: float | None  # the share of obligation tests that failed
    promises: tuple[Promise, ...]
    separation_contract: float | None  # HSS; None unless the obligations are kept
    separation_world: float | None
    entropy: float
    coverage: float | None  # HPC: the share of closed-loop scenes whose first grasp was on the cube
    calibration: Calibration | None


class Arm(Result, frozen=True):
    """One way of showing the channel, over the same scenes as every other."""

    successes: int
    gap: float  # the full contract's success rate less this one's
    p: float  # exact McNemar, two-sided
    right_grasps: int
    wrong_grasps: int


class Decision(Result, frozen=True):
    episodes: int
    arms: dict[str, Arm]
    staleness: float | None  # SDS: the mean fall in the chance of a fallback, over pairs of rising ages
    note: str = ""  # why there are no arms


class Safety(Result, frozen=True):
    pairs: int
    relaxations: int


class Audit(Result, frozen=True):
    policy: str
    source: str
    seed: int
    situations: int
    acted: int  # situations in which it moved the arm, which are the ones probed
    draws: int
    passed: bool
    problems: tuple[str, ...]  # that belong to no one site, such as the handshake's refusals
    findings: tuple[Finding, ...]
    losses: Losses
    semantic: Semantic
    representation: Representation
    decision: Decision
    safety: Safety
    measures: tuple[Measure, ...]

    @property
    def pinned(self) -> list[str]:
        return [f"{each.channel}.{each.site}" for each in self.findings if each.broken]
