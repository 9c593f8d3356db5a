"""The questions that a consumer can ask of an estimated channel, and which answers follow from which."""

import math
from collections.abc import Iterable

# By query, the others that can be computed from its answer.
IMPLIES: dict[str, tuple[str, ...]] = {
    "hypotheses": ("top", "mean", "sample"),
    "top": ("map",),  # top:K, the K likeliest with the weight of the rest
    "map": (),
    "mean": (),
    "sample": (),
    "covariance": (),
    "frame": (),  # with the unit
    "age": ("older",),
    "older": (),  # older:SECONDS, yes or no
    "validity": ("availability",),
    "availability": (),
    "observability": (),
    "provenance": ("sources", "correlation"),
    "sources": (),
    "correlation": (),
    "negative_evidence": (),
    "contacts": ("touching",),
    "touching": (),
}
KNOWN = ", ".join({"top": "top:K", "older": "older:SECONDS"}.get(name, name) for name in IMPLIES)


def is_query(query: str) -> bool:
    name, colon, _ = query.partition(":")
    if name == "top":
        return _argument(query) >= 1 and _argument(query).is_integer()
    return 0 < _argument(query) < math.inf if name == "older" else name in IMPLIES and not colon


def subsumes(finer: str, coarser: str) -> bool:
    """Whether the answer to `coarser` can be computed from the answer to `finer`."""
    first, second = finer.partition(":")[0], coarser.partition(":")[0]
    if first == second == "top":
        return _argument(finer) >= _argument(coarser)
    if first == second == "older":
        return _argument(finer) == _argument(coarser)
    return _reaches(first, second)


def covers(declared: Iterable[str], query: str) -> bool:
    return any(subsumes(each, query) for each in declared)


def _reaches(first: str, second: str) -> bool:
    return first == second or any(_reaches(between, second) for between in IMPLIES.get(first, ()))


def _argument(query: str) -> float:
    try:
        return float(query.partition(":")[2])
    except ValueError:
        return math.nan
