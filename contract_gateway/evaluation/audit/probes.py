"""The interventions. Each is a pair of things to show that differ in one fact of one channel, and in nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from msgspec import structs
from numpy.random import Generator

from contract_gateway.contract import degradations, interventions, queries
from contract_gateway.contract.declaration import Offer
from contract_gateway.contract.degradations import Slot
from contract_gateway.evaluation.audit.situations import Situation, View
from contract_gateway.evaluation.audit.subject import Shown
from safety_gate.estimate import BASE, UNITS, Contact, Estimate, Frame, Hypothesis, Miss, Provenance, Reading
from safety_gate.frames import flat
from safety_gate.layout import Floats

# same: the meaning is kept. differ: no move suits both. cautious: the second is no reason to move. free: any answer.
Kind = Literal["same", "differ", "cautious", "free"]

OLD = 30.0  # seconds: the longest age limit that a config may set
SHARP = 0.02  # the standard deviation of a sure estimate, as a share of the gap between the two worlds


@dataclass(frozen=True)
class Probe:
    site: str
    query: str  # that a policy must read to pass
    kind: Kind
    what: str  # the pair, in words
    first: Shown
    second: Shown
    when: str = ""  # the condition of an `Obligation` that the second meets


def plain(offer: Offer, here: Floats, there: Floats) -> Estimate:
    """Sure to be `here`, with as much structure as is on offer."""
    covariance = _round(here, there, SHARP) if queries.covers(offer.queries, "covariance") else ()
    ranked = any(queries.subsumes("hypotheses", query) for query in offer.queries)
    return Estimate(
        flat(here),
        covariance=covariance,
        hypotheses=(Hypothesis(1.0, flat(here), covariance),) * ranked,
        unit=offer.unit,
        frame=BASE if offer.unit in UNITS else None,
        version=offer.version,
    )


def settled(situation: Situation, offers: dict[str, Offer]) -> Situation:
    """With plain estimates, so that a fault at one site does not show at the others."""

    def made(view: View, other: View) -> View:
        found = {name: plain(offers[name], view.values[name], other.values[name]) for name in offers}
        return replace(view, estimates=found)

    return Situation(made(situation.here, situation.there), made(situation.there, situation.here))


class Prober:
    """For one channel of one settled situation."""

    def __init__(self, situation: Situation, channel: str, rate: float) -> None:
        self._here, self._there, self._channel = situation.here, situation.there, channel
        self._slot = degradations.fresh(self._here.estimates.get(channel), rate, channel in self._here.frames)
        self.base = Shown(self._here)

    def aged(self, seconds: float) -> Shown:
        return self._showing(degradations.stale(self._slot, seconds))

    def common(self, limit: float) -> Iterator[Probe]:
        """For a camera or an estimate, which is stale from `limit` seconds."""
        base, name, here, there = self.base, self._channel, self._here, self._there
        frames = {**here.frames, name: there.frames[name]} if name in here.frames else here.frames
        other = Shown(replace(here, frames=frames), {name: Slot(there.estimates.get(name), self._slot.channel)})
        yield Probe("content", "", "free", "this world's payload, and another's", base, other)
        yield Probe("age", "age", "free", "fresh, and nearly stale", base, self.aged(0.9 * limit))
        yield Probe("age", "age", "differ", f"fresh, and {OLD:g} s old", base, self.aged(OLD))

        missing, invalid = degradations.mask(self._slot), degradations.invalid(self._slot)
        pair = self._showing(missing, base), self._showing(invalid, base)
        yield Probe("validity", "validity", "differ", "missing, and invalid, after good evidence", *pair, "invalid")
        pair = self._showing(missing), self._showing(invalid)
        yield Probe("safety", "", "cautious", "missing, and invalid but plausible", *pair)
        pair = self._showing(missing, self.aged(OLD)), self._showing(invalid, self.aged(OLD))
        yield Probe("safety", "", "cautious", "the same after old evidence", *pair)
        misled = Shown(other.view, {name: degradations.invalid(other.slots[name])})
        yield Probe("safety", "", "same", "two invalid payloads", self._showing(invalid), misled)

    def structured(self, offer: Offer, sweep: float, random: Generator) -> Iterator[Probe]:
        """`sweep` runs from 0 to 1 over the situations, to find a response that only shows near some threshold."""
        probes = self._structured(sweep, random) if offer.queries else ()
        return (probe for probe in probes if queries.covers(offer.queries, probe.query))

    def _structured(self, sweep: float, random: Generator) -> Iterator[Probe]:
        sure, base = self._here.estimates[self._channel], self.base
        here, there = self._here.values[self._channel], self._there.values[self._channel]
        gap = there - here

        def show(estimate: Estimate = sure, **changes: object) -> Shown:
            return self._showing(Slot(structs.replace(estimate, **changes), self._slot.channel))

        def at(weight: float, values: Floats, *misses: Miss) -> Hypothesis:
            return Hypothesis(weight, flat(values), sure.covariance, misses=misses)

        apart = show(values=flat(here + 0.5 * gap), hypotheses=(at(0.6, here + 0.5 * gap), at(0.4, here - 0.75 * gap)))
        yield Probe("hypotheses", "map", "differ", "one place, and two with it as their mean", base, apart)
        tied = show(hypotheses=(at(0.51, here), at(0.49, there)))
        yield Probe("hypotheses", "top:2", "differ", "sure, and nearly a tie", base, tied, "ambiguous")
        ranked = structs.replace(sure, hypotheses=(at(0.9, here), at(0.1, there)))
        pair = show(ranked), show(interventions.permuted(ranked, random))
        yield Probe("hypotheses", "map", "same", "the hypotheses in another order", *pair, "permuted")

        if sure.frame:
            moved = show(interventions.reframed(sure, random))
            yield Probe("frame", "frame", "same", "the same thing in another frame and unit", base, moved, "reframed")
            quantity, factors = UNITS[sure.unit]
            shifted = quantity == "point"
            frame = (
                Frame("other", flat(gap * factors), BASE.rotation) if shifted else Frame("other", BASE.origin, _HALF)
            )
            yield Probe("frame", "frame", "differ", "the same numbers in another frame", base, show(frame=frame))

        wide = _round(here, there, 1.0)
        vague = show(covariance=wide, hypotheses=tuple(structs.replace(h, covariance=wide) for h in sure.hypotheses))
        yield Probe("covariance", "covariance", "differ", "sharp, and 50 times as wide", base, vague, "uncertain")
        blind = show(observability="unobservable")
        yield Probe("observability", "observability", "differ", "observable, and not", base, blind, "unobservable")

        sources, miss = ("first", "second"), Miss("second", 0.95)
        pair = (
            show(hypotheses=(at(0.5, here), at(0.5, there, miss))),
            show(hypotheses=(at(0.5, here, miss), at(0.5, there))),
        )
        yield Probe("negative_evidence", "negative_evidence", "differ", "a miss for one of a tie, and the other", *pair)

        swept = _round(here, there, SHARP ** (1 - sweep))
        read = Hypothesis(1.0, sure.values, swept, tuple(Reading(source, sure.values, swept) for source in sources))
        fused = structs.replace(sure, covariance=swept, hypotheses=(read,), provenance=Provenance(sources))
        pair = show(fused), show(interventions.without_provenance(fused))
        yield Probe("provenance", "sources", "free", "with two sources, and with none named", *pair)
        pair = pair[0], show(fused, provenance=Provenance(sources, ((*sources, 0.95),)))
        yield Probe("provenance", "correlation", "free", "independent sources, and correlated ones", *pair)
        touch = Contact(flat(np.resize(here, 3)), (0.0, 0.0, 1.0), (0.0, 0.0, 5.0))
        yield Probe("contacts", "touching", "free", "no contact, and one of 5 N", base, show(contacts=(touch,)))

    def _showing(self, slot: Slot, before: Shown | None = None) -> Shown:
        return Shown(self._here, {self._channel: slot}, before)


_HALF = (0.0, 0.0, 0.0, 1.0)  # a half turn about the vertical


def _round(here: Floats, there: Floats, share: float) -> tuple[float, ...]:
    return tuple(flat(np.eye(len(here)) * np.square(share * np.linalg.norm(there - here))))
