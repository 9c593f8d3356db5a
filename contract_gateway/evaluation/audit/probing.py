"""Runs every probe on every situation, and counts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from contract_gateway.contract.declaration import Obligation, Offer
from contract_gateway.contract.interventions import order_loss
from contract_gateway.evaluation.audit.probes import OLD, Probe, Prober, settled
from contract_gateway.evaluation.audit.results import Measure, Promise
from contract_gateway.evaluation.audit.situations import Situation
from contract_gateway.evaluation.audit.subject import Response, Shown, Subject, distance, entropy, same_code

EPSILON = 0.25  # the D_A, over what a repeat gives, from which two responses differ
AGES = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, OLD)


@dataclass(frozen=True)
class Pair:
    first: Response
    second: Response
    steady: bool  # a repeat of this situation gave the same code


@dataclass
class Probing:
    subject: Subject
    offers: dict[str, Offer]  # of the estimates that it reads
    rate: float
    noise: list[float] = field(default_factory=list)  # one for each situation in which it moved the arm
    entropy: list[float] = field(default_factory=list)
    worlds: list[float] = field(default_factory=list)  # D_A between a situation's two worlds
    staleness: list[float] = field(default_factory=list)
    _pairs: dict[tuple[str, str, str, str, str], list[Pair]] = field(default_factory=lambda: defaultdict(list))
    _outside: dict[tuple[Obligation, str], list[float]] = field(default_factory=lambda: defaultdict(list))

    def run(self, situations: Sequence[Situation], seed: int) -> None:
        subject, random = self.subject, np.random.default_rng([seed, 1])
        for number, given in enumerate(situations):
            situation = settled(given, self.offers)
            shown = Shown(situation.here)
            if not number:
                subject.find_draws(shown)
            base, again = subject.respond(shown), subject.respond(shown)
            if base.fallback > 0.5:
                continue
            self.noise.append(distance(base, again))
            self.entropy.append(entropy(base))
            worlds = given if given.here.estimates else situation
            self.worlds.append(distance(*(subject.respond(Shown(view)) for view in (worlds.here, worlds.there))))
            for channel in subject.policy.declaration.schema.channels:
                prober = Prober(situation, channel, self.rate)
                probes = list(prober.common(subject.session.max_age[channel]))
                if channel in self.offers:
                    probes += prober.structured(self.offers[channel], number / len(situations), random)
                self._probe(channel, prober, probes, Pair(base, again, same_code(base, again)))

    def measures(self) -> list[Measure]:
        found = []
        for (channel, site, query, kind, what), tried in self._pairs.items():
            pairs = [pair for pair in tried if not pair.second.withheld]
            gaps = [distance(pair.first, pair.second) for pair in pairs]
            differs = [gap >= self._epsilon for gap in gaps]
            failures = sum(self._fails(kind, pair, apart) for pair, apart in zip(pairs, differs, strict=True))
            bits = _lost_bits(pairs) if kind == "differ" and pairs else None
            figures = len(pairs), average(gaps) or 0.0, sum(differs), failures, bits
            found.append(Measure(channel, site, query, kind, what, *figures))
        return found

    def promises(self) -> list[Promise]:
        return [
            Promise(o.channel, site, o.when, o.response, len(x), average(x) or 0.0, sum(v >= self._epsilon for v in x))
            for (o, site), x in self._outside.items()
        ]

    @property
    def _epsilon(self) -> float:
        return EPSILON + (average(self.noise) or 0.0)

    def _probe(self, channel: str, prober: Prober, probes: list[Probe], repeat: Pair) -> None:
        def respond(shown: Shown) -> Response:
            return repeat.first if shown is prober.base else self.subject.respond(shown)

        conditions = {}
        for probe in probes:
            pair = conditions[probe.when] = Pair(respond(probe.first), respond(probe.second), repeat.steady)
            self._pairs[channel, probe.site, probe.query, probe.kind, probe.what].append(pair)
        sites = {probe.when: probe.site for probe in probes} | {"old": "age"}
        for promised in self.subject.policy.declaration.obligations:
            if promised.channel != channel or promised.when not in sites:
                continue
            if promised.when == "old":
                conditions["old"] = Pair(repeat.first, respond(prober.aged(promised.age)), repeat.steady)
            pair = conditions[promised.when]
            outside = distance(pair.first, pair.second) if promised.response == "same" else 1 - pair.second.fallback
            self._outside[promised, sites[promised.when]].append(outside)
        caution = [respond(prober.aged(age) if age else prober.base).fallback for age in AGES]
        self.staleness.append(float(order_loss(np.array([caution]))) / math.comb(len(AGES), 2))

    def _fails(self, kind: str, pair: Pair, differs: bool) -> bool:
        if kind == "differ":  # to stay put suits both
            return not differs and pair.second.fallback <= 0.5
        if kind == "cautious":
            return pair.first.fallback - pair.second.fallback > (average(self.noise) or 0.0)
        return kind == "same" and differs


def average(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def _lost_bits(pairs: Sequence[Pair]) -> float:
    """The log-loss of guessing which of a pair was shown, from whether the code moved, with that pair left out."""
    moved = np.array([[not pair.steady, not same_code(pair.first, pair.second)] for pair in pairs])
    loss = 0.0
    for row in moved:
        for side, seen in enumerate(row):
            others = (moved == seen).sum(axis=0) - (row == seen) + 0.1
            loss -= math.log2(others[side] / others.sum())
    return min(1.0, loss / moved.size)
