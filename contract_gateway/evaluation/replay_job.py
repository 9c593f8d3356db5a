"""One recording through one or two gates. This is all of `contract-gateway replay` but the printing."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from contract_gateway.config import load_config
from contract_gateway.contract.messages import Contract
from contract_gateway.evaluation.injection import Injection, Response
from contract_gateway.evaluation.replay import EpisodeResult, Tally
from contract_gateway.evaluation.replay_source import NEEDS_GATE, Source, SourceEpisode
from contract_gateway.recordings.gate_file import read_gate
from contract_gateway.recordings.selection import parse_data
from safety_gate.decision import Decision
from safety_gate.errors import Refusal

Shown = tuple[Contract | None, Decision, Mapping[str, float]]


class Job(msgspec.Struct, frozen=True):
    data: str
    gate: str | None = None  # None shows a flight recording's own decisions
    against: str | None = None
    config: str | None = None
    episodes: Sequence[int] | None = None
    cameras: tuple[str, ...] | None = None
    inject: str | None = None
    inject_for: float | None = None


class Difference(msgspec.Struct):
    """From step `start` up to `end`, one held and the other did not, or they held for different causes."""

    start: int
    end: int
    gate: str  # each one's decision at `start`
    other: str


class Compared(EpisodeResult):
    other: EpisodeResult | None = None  # under `--against`, or else as recorded
    differences: list[Difference] = msgspec.field(default_factory=list)
    response: Response | None = None  # to the injected fault
    other_response: Response | None = None


class Fidelity(msgspec.Struct):
    """How the replay of a flight recording stands to the run."""

    same_gate: bool
    steps: int
    identical_steps: int  # in every field and bit
    unreplayed_steps: int  # shown as they were recorded


class Replayed(msgspec.Struct):
    path: str
    episodes: list[Compared] = []
    gate: str | None = None  # its digest
    shadow: bool = False
    against: str | None = None
    recorded: Fidelity | None = None
    notes: list[str] = []
    error: str | None = None  # among many recordings, why this one has no result


def replay_job(job: Job, report: Path | None = None) -> Replayed:
    """Streams: memory holds one episode of a dataset, or a few seconds of a bag."""
    gates = [read_gate(path) for path in (job.gate, job.against) if path]
    if not job.gate and (job.against or job.inject or job.cameras is not None):
        raise Refusal(NEEDS_GATE)
    injection = Injection(job.inject, job.inject_for) if job.inject else None
    path, picked = parse_data(job.data, job.episodes)
    source = Source(path, gates, load_config(job.config) if job.config else None, picked, job.cameras, injection)
    result = Replayed(str(path), notes=source.notes)
    if gates:
        result.gate, result.shadow = gates[0].digest, gates[0].model.shadow
        result.against = gates[1].digest if job.against else None
    elif source.header and source.header.gate:
        result.gate, result.shadow = source.header.gate.digest, source.header.gate.shadow

    episodes = ((f"episode {each.index}", _compare(source, each, result.episodes)) for each in source.episodes())
    if report:
        from contract_gateway.evaluation.report import write_report

        title = path.name + (f" behind {gates[0].path.name}" if gates else "") + f" with {job.inject}" * bool(injection)
        write_report(report, title, source.layout, episodes)
    for _, steps in episodes:
        deque(steps, maxlen=0)
    if source.header and source.players:
        first = source.players[0]
        result.recorded = Fidelity(first.exact, first.steps, first.identical, first.unreplayed)
    return result


def report_run(recording: Path | str, gate: Path | str, report: Path) -> Replayed:
    """Replay a flight recording, or `last_run`, behind its gate and write the report."""
    return replay_job(Job(str(recording), str(gate)), report)


def _compare(source: Source, episode: SourceEpisode, results: list[Compared]) -> Iterator[Shown]:
    """Yields each step, and adds to `results` after the last."""
    ours, theirs, differences = Tally(episode.index), Tally(episode.index), list[Difference]()
    for step, moment in enumerate(episode.moments):
        decision, *others = source.decide(moment)
        ours.add(decision, moment.contract, moment.unattended)
        for other in others[:1]:
            theirs.add(other, moment.contract, moment.unattended)
            if _held_for(decision) == _held_for(other):
                continue
            if differences and differences[-1].end == step:
                differences[-1].end += 1
            else:
                differences.append(Difference(step, step + 1, str(decision), str(other)))
        yield moment.contract, decision, moment.figures
    own, second = ours.result(), theirs.result()
    compared = Compared(**asdict(own), other=second if second.steps else None, differences=differences)
    if episode.score:
        compared.response = episode.score(own)
        compared.other_response = episode.score(second) if second.steps else None
    results.append(compared)


def _held_for(decision: Decision) -> tuple[str, str] | None:
    return (decision.cause.kind, decision.cause.channel) if decision.outcome == "hold" and decision.cause else None
