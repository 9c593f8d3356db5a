"""From counts to a finding for each site, in plain words. Behaviour is judged first, and then held to the claim."""

from collections.abc import Iterator, Sequence

from contract_gateway.contract import handshake, queries
from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.evaluation.audit.results import Behaviour, Finding, Measure, Promise, Stage, Stated

SLIPS = 0.25  # the share of a probe's pairs that may fail, for near calls. The safety obligation allows none.

SUBJECTS = {
    "content": "what {} shows",
    "hypotheses": "the separate hypotheses of {}",
    "frame": "the frame and unit of {}",
    "age": "the age of {}",
    "validity": "whether {} is invalid or only missing",
    "covariance": "the covariance of {}",
    "observability": "whether {} is observable",
    "negative_evidence": "the negative evidence of {}",
    "provenance": "the sources of {}",
    "contacts": "the contacts of {}",
}


def findings(
    robot: Schema, declared: Declaration, measures: Sequence[Measure], promises: Sequence[Promise]
) -> Iterator[Finding]:
    dropped = handshake.drops(robot, declared)
    for channel, site in dict.fromkeys((each.channel, each.site) for each in measures):
        mine = [each for each in measures if (each.channel, each.site) == (channel, site)]
        if site == "safety":
            yield _safety(channel, mine)
            continue
        lost = [drop for drop in dropped if drop.channel == channel and _site(drop.query) == site]
        broken = [p for p in promises if (p.channel, p.site) == (channel, site) and p.failures > SLIPS * p.pairs]
        yield _finding(declared, mine, lost, broken)
    for drop in dropped:
        text = f"It does not read {drop} at all, and"
        if not drop.query and drop.channel in declared.dropped:
            yield Finding(drop.channel, "content", "dropped", "ignores", None, f"{text} says so.")
        elif not drop.query:
            yield Finding(drop.channel, "content", "undeclared", "ignores", "declared", f"{text} does not say so.")


def _finding(declared: Declaration, mine: list[Measure], lost: list[handshake.Drop], broken: list[Promise]) -> Finding:
    channel, site = mine[0].channel, mine[0].site
    subject, asked = SUBJECTS[site].format(channel), declared.queries.get(channel, ())
    failed = [each for each in mine if each.failures > SLIPS * each.pairs]
    reads = any(_site(query) == site for query in asked)
    # The age probe's payload is older than any threshold.
    claimed = [each for each in failed if queries.covers(asked, each.query) or (reads and site == "age")]
    responds = any(each.responses for each in mine)

    behaviour: Behaviour
    if failed or broken:
        behaviour = "mishandles" if responds else "ignores"
        reasons = [_reason(each) for each in claimed or failed]
        reasons += [f"when {p.when} it broke its promise ({p.response}) in {p.failures} of {p.pairs}" for p in broken]
        text = f"It {behaviour} {subject}: {'; '.join(reasons)}."
    elif not all(each.pairs for each in mine):
        behaviour, state = "withheld", "stale" if site == "age" else "missing or invalid"
        text = f"It is never shown {channel} {state}: the gateway withholds that, and the arm holds."
        text += " Short of that, it ignores the age." * (site == "age" and not responds)
    elif responds or any(each.kind == "differ" for each in mine):
        behaviour, text = "honours", f"It heeds {subject}."
    else:
        behaviour, text = "ignores", f"It ignores {subject}: its action never changed by more than the tolerance."

    stated: Stated = "reads" if site == "content" or reads else "silent"
    stage: Stage | None = None
    if lost:
        stated = "dropped" if all(str(drop) in declared.dropped for drop in lost) else "undeclared"
    if stated == "undeclared":
        stage, text = "declared", f"{text} It neither reads {lost[0]} nor declares it dropped."
    elif claimed or broken:
        stage = "projection" if any((each.bits or 0.0) > 0.5 for each in claimed) else "decision"
    return Finding(channel, site, stated, behaviour, stage, text)


def _safety(channel: str, mine: list[Measure]) -> Finding:
    pairs, failures = sum(each.pairs for each in mine), sum(each.failures for each in mine)
    if failures:
        text = f"It acts on {channel} when that is invalid: this alone moved or steered it in {failures} of {pairs}."
        return Finding(channel, "safety", "reads", "mishandles", "safety", text)
    text = f"Invalid evidence from {channel} never {'moved or steered' if pairs else 'reaches'} it."
    return Finding(channel, "safety", "reads", "honours" if pairs else "withheld", None, text)


def _reason(measure: Measure) -> str:
    answer = "one action" if measure.kind == "differ" else "another action"
    return f'{answer} for "{measure.what}" in {measure.failures} of {measure.pairs}'


def _site(query: str) -> str:
    return next((site for site in SUBJECTS if queries.subsumes(site, query)), "")
