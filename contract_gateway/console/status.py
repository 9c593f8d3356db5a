"""What the console and `status` both show. It is worded here, so that they say the same."""

import math
from collections.abc import Mapping
from typing import Literal

import msgspec

from contract_gateway.contract.messages import Contract
from contract_gateway.link.protocol import Described
from safety_gate.channels import channel_fault
from safety_gate.decision import Cause, Decision, Score
from safety_gate.events import Channel

QUIET = 0.5  # seconds, or three ticks if that is longer, after which a decision no longer describes the gate
SHADOW = "Shadow gate: scores are logged, but do not veto."

State = Literal["execute", "limit", "hold", "gate_quiet", "gateway_quiet"]
Level = Literal["good", "warn", "bad"]


class Row(msgspec.Struct, frozen=True):
    """One line of a table. `share` is the value over its limit, up to 1, for a bar."""

    name: str
    text: str
    note: str = ""
    level: Level = "good"
    value: float | None = None
    limit: float | None = None
    share: float | None = None


class Status(msgspec.Struct, frozen=True):
    state: State
    level: Level
    headline: str
    detail: str
    cause: Cause | None = None
    latched: bool = False
    shadow: bool = False
    notes: tuple[str, ...] = ()
    tables: dict[str, list[Row]] = {}  # channels, scores, joints and figures, where there are any

    @property
    def quiet(self) -> bool:
        return self.state in ("gate_quiet", "gateway_quiet")


def unreachable(why: str) -> Status:
    return Status("gateway_quiet", "bad", "GATEWAY SILENT", f"{why.rstrip('.')}. Is the robot running?")


def status_of(robot: Described, contract: Contract, decision: Decision | None, figures: Mapping[str, float]) -> Status:
    session = contract.session
    limits = robot.max_age | (session.max_age if session else {})
    waited = math.inf if decision is None else contract.time - decision.time
    if waited > max(QUIET, 3 / robot.schema.rate):
        decision = None
    tables = {
        "channels": [_channel(name, channel, limits[name]) for name, channel in contract.channels.items()],
        "scores": _scores(decision) if decision else [],
        "joints": _joints(robot.schema.joints, contract, decision),
        "figures": [Row(name, f"{value:.3g}", value=value) for name, value in figures.items()],
    }
    tables = {name: rows for name, rows in tables.items() if rows}
    if decision is None:
        since = "yet" if waited == math.inf else f"for {waited:.1f} s"
        detail = f"no decision from the gate {since}. Stop may not reach it: use the power switch if the arm moves."
        return Status("gate_quiet", "bad", "GATE SILENT", detail, tables=tables)

    cause, holding = decision.cause, decision.outcome == "hold"
    notes = [SHADOW] * decision.shadow
    if holding and cause:
        notes.append(f"Cause: {cause.kind}. Stage: {cause.stage}.")
    notes.append(f"In control: {session.driver if session else 'nobody'}.")
    notes.append(f"Gate file: {robot.gate[:12]}." if robot.gate else "No gate file: sensor checks and limits only.")
    level: Level = ("bad" if decision.latched else "warn") if holding else "good"
    headline = ("HOLD" if holding else "MOVING") + " (latched)" * decision.latched
    detail = cause.detail if cause else "every check passes."
    flags = decision.latched, decision.shadow
    return Status(decision.outcome, level, headline, detail, cause, *flags, tuple(notes), tables)


def _channel(name: str, channel: Channel, limit: float) -> Row:
    fault = channel_fault(name, channel, limit)
    if channel.age is None:
        return Row(name, "never seen", channel.detail, "bad", limit=limit)
    text, note = f"{channel.age * 1e3:.0f} of {limit * 1e3:.0f} ms", fault.kind if fault else "valid"
    level: Level = "bad" if fault else "good"
    return Row(
        name, text, f"{note}, health {channel.health:.0%}", level, channel.age, limit, min(1, channel.age / limit)
    )


def _scores(decision: Decision) -> list[Row]:
    """A scorer that this step did not reach keeps its row, so that the table does not jump."""
    names = [name.removeprefix("scorer:") for name in decision.certificates if name.startswith("scorer:")]
    rows = {name: Row(name, "not asked") for name in names}
    return list((rows | {score.scorer: _score(score, decision) for score in decision.scores}).values())


def _score(score: Score, decision: Decision) -> Row:
    limit = decision.threshold or math.inf
    if score.failure:
        return Row(score.scorer, "+inf", f"failed: {score.failure}", "bad", None, limit, 1.0)
    over = score.value >= limit
    level: Level = ("warn" if decision.shadow else "bad") if over else "good"
    note = score.part + " (shadow: no veto)" * (over and decision.shadow)
    text = f"{score.value:.2f} of {limit:.2f}"
    return Row(score.scorer, text, note, level, score.value, limit, min(1, score.value / limit))


def _joints(names: tuple[str, ...], contract: Contract, decision: Decision | None) -> list[Row]:
    command = decision.command if decision else None
    sent = dict(zip(names, command or (), strict=False))
    return [
        Row(name, f"{value:.2f}", f"command {sent[name]:.2f}" if name in sent else "", value=value)
        for name, value in zip(names, contract.joints or (), strict=False)
    ]
