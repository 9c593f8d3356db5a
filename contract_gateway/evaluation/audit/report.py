"""An audit as tables, for the terminal and for a page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Table as Grid

from contract_gateway.evaluation.audit.results import Audit
from contract_gateway.recordings.names import printable

ARMS = {
    "full": "the full contract",
    "null": "null control: another frame, unit and order",
    "oracle": "oracle: the truth, never late",
    "collapsed": "collapsed twin: averaged, and no age",
    "hypotheses": "hypotheses averaged",
    "age": "no age",
    "negative_evidence": "no negative evidence",
    "provenance": "no provenance",
    "correlation": "no correlation",
}


class Table(NamedTuple):
    title: str
    head: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def headline(audit: Audit) -> str:
    verdict = "PASS" if audit.passed else "FAIL" + (f" at {', '.join(audit.pinned)}" if audit.pinned else "")
    return (
        f"{verdict}: {audit.policy}, which acted in {audit.acted} of {audit.situations} situations of {audit.source}."
    )


def plain_words(audit: Audit) -> list[str]:
    """What is wrong, then what it ignores."""
    noted = [each for each in audit.findings if each.broken or each.behaviour != "honours"]
    texts = [
        each.text for each in sorted(noted, key=lambda each: not each.broken) if each.broken or each.site != "safety"
    ]
    return [*texts, *audit.problems] or ["It ignores nothing that was probed."]


def tables(audit: Audit) -> Iterator[Table]:
    sites = [(f.channel, f.site, f.declared, f.behaviour, f.broken or "") for f in audit.findings]
    yield Table("Sites", ("channel", "site", "declared", "behaviour", "broken at"), sites)
    losses, kept, safety = audit.losses, audit.representation, audit.safety
    yield _figures(
        "Losses",
        (f"declared: the weight of {', '.join(losses.drops) or 'no drops'}", losses.declared),
        (f"projection: at most these bits of 1, from its {losses.projection_from}", losses.projection_bits),
        ("decision: distinct pairs that got one action", losses.decision),
    )
    yield _figures(
        "Semantic evidence",
        ("change of action when the meaning is kept", audit.semantic.discrepancy),
        ("and when nothing changes", audit.semantic.noise),
    )
    yield _figures(
        "Representation evidence",
        *((f"bits of 1 recovered: {site}", bits) for site, bits in kept.recovered_bits.items()),
        ("obligation tests failed (E_contract)", kept.off_contract),
        ("separation by contract (HSS)", kept.separation_contract),
        ("separation by world (HSS)", kept.separation_world),
        ("entropy of its actions, bits", kept.entropy),
        ("first grasps on the right cube (HPC)", kept.coverage),
    )
    if fit := kept.calibration:
        curve = [(f"right when {each.confidence:.2f} sure, of {each.count}", each.accuracy) for each in fit.curve]
        scores = ("ECE", fit.ece), ("NLL", fit.nll), ("Brier", fit.brier), ("inside the 95% ellipse", fit.coverage)
        yield _figures(f"Calibration of the estimator, {fit.scenes} scenes", *scores, *curve)
    decision = audit.decision
    rows = [
        (ARMS[name], f"{arm.successes}/{decision.episodes}", f"{arm.gap:+.2f}", f"{arm.p:.2g}", str(arm.wrong_grasps))
        for name, arm in decision.arms.items()
    ]
    head = "shown", "successes", "gap (CAG)", "p", "wrong grasps"
    yield Table("Decision evidence", head, rows) if rows else Table("Decision evidence", (), [(decision.note,)])
    yield _figures("Staleness", ("fall in caution as age grows (SDS)", decision.staleness))
    relaxed = "moved or steered by invalid evidence alone", f"{safety.relaxations} of {safety.pairs}"
    yield Table("Safety evidence", (), [relaxed if safety.pairs else ("It is never shown invalid evidence.",)])


def page(audit: Audit) -> dict[str, object]:
    """What `audit.html` takes."""
    rows = [
        (m.channel, m.site, m.what, m.kind, str(m.pairs), f"{m.distance:.2f}", str(m.failures)) for m in audit.measures
    ]
    probes = Table("Every probe", ("channel", "site", "pair", "kind", "pairs", "distance", "failures"), rows)
    words = {"passed": audit.passed, "headline": headline(audit), "words": plain_words(audit)}
    return words | {"tables": list(tables(audit)), "probes": probes}


def show(audit: Audit) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for table in tables(audit):
        console.print(table.title, style="bold")
        grid = Grid(*table.head, box=None, show_header=bool(table.head), header_style="dim")
        for row in table.rows:
            grid.add_row(*map(printable, row))
        console.print(grid, "")
    for line in (*plain_words(audit), "", headline(audit)):
        console.print(printable(line), soft_wrap=True)


def _figures(title: str, *rows: tuple[str, float | None]) -> Table:
    return Table(title, (), [(label, "not measured" if value is None else f"{value:.2f}") for label, value in rows])
