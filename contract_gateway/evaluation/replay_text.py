"""A replay's result, in lines for a terminal."""

from collections.abc import Iterator
from statistics import median

from contract_gateway.evaluation.injection import Response
from contract_gateway.evaluation.replay import EpisodeResult
from contract_gateway.evaluation.replay_job import Fidelity, Replayed


def lines(result: Replayed) -> Iterator[str]:
    other = "--against" if result.against else "recorded"
    for episode in result.episodes:
        beside = (
            f" ({other}: {_verdict(episode.other)})"
            if episode.other and (episode.differences or result.against)
            else ""
        )
        yield f"episode {episode.index}: {episode.steps} steps, {_verdict(episode)}{beside}"
        for block in episode.blocks:
            yield f"  HOLD  steps {block.start}-{block.end - 1} at {block.time:.1f} s  [{block.stage}] {block.detail}"
        for difference in episode.differences:
            yield f"  DIFFERS  steps {difference.start}-{difference.end - 1}"
            yield f"    {'--gate':9}  {difference.gate}"
            yield f"    {other:9}  {difference.other}"
        if response := episode.response:
            yield f"  FAULT  steps {response.start}-{response.end - 1}  {_responses([response])}"
    yield from (f"note: {note}" for note in result.notes)
    if result.recorded:
        yield _fidelity(result.recorded)
    if responses := [episode.response for episode in result.episodes if episode.response]:
        yield f"the fault, by medians: {_responses(responses)}"
    if responses := [episode.other_response for episode in result.episodes if episode.other_response]:
        yield f"the same under {other}: {_responses(responses)}"
    blocked = sum(bool(episode.blocks) for episode in result.episodes)
    shadow = " (shadow gate: learned scores do not veto)" * result.shadow
    yield f"{blocked} of {len(result.episodes)} episodes saw a block{shadow}"


def _verdict(episode: EpisodeResult) -> str:
    return f"{episode.blocked_steps} held" if episode.blocks else "clean"


def _fidelity(recorded: Fidelity) -> str:
    rest = f"; {recorded.unreplayed_steps} could not be replayed, and are shown as recorded"
    rest *= recorded.unreplayed_steps > 0
    if recorded.same_gate:
        if recorded.identical_steps + recorded.unreplayed_steps < recorded.steps:
            rest += ". Another release or processor, or lost steps, can change the others"
        return f"{recorded.identical_steps} of {recorded.steps} decisions are identical to the recorded ones{rest}"
    return f"open loop: this is not the gate that ran, so the arm moves as recorded whatever it decides{rest}"


def _responses(responses: list[Response]) -> str:
    def times(verb: str, seconds: list[float | None]) -> str:
        found = [each for each in seconds if each is not None]
        share = f" in {len(found)} of {len(seconds)}" * (len(seconds) > 1)
        return f"{verb}{share} after {median(found) * 1e3:.0f} ms" if found else f"never {verb}"

    parts = [times("stopped", [each.time_to_stop for each in responses])]
    if held := [each for each in responses if each.time_held]:
        parts.append(f"held for {median(each.time_held for each in held):.2f} s")
        parts.append(times("resumed", [each.time_to_resume for each in held]))
    return ", ".join([*parts, f"{sum(each.false_stops for each in responses)} false stops"])
