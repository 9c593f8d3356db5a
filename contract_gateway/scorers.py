"""Scorers by name: the built-in ones, and those that installed packages offer through an entry point."""

from importlib.metadata import entry_points

from safety_gate.certifier import Certifier
from safety_gate.errors import Refusal
from safety_gate.outcome.certifier import OutcomeCertifier
from safety_gate.scorers import BUILT_IN
from safety_gate.scorers.base import Scorer
from safety_gate.target import TargetCertifier

GROUP = "contract_gateway.scorers"
CERTIFIERS: tuple[type[Certifier], ...] = (OutcomeCertifier, TargetCertifier)


def certifier_type(name: str) -> type[Certifier]:
    """Only our own: a certifier runs inside the gate's step, where nothing could stop it from hanging."""
    for certifier in CERTIFIERS:
        if certifier.name == name:
            return certifier
    raise Refusal(f"This release has no certifier named {name!r}. Upgrade to use this gate file.")


def scorer_type(name: str) -> type[Scorer]:
    """A gate file holds only this name, so it cannot make us import anything that was not installed as a scorer."""
    for scorer in BUILT_IN:
        if scorer.name == name:
            return scorer
    offered = entry_points(group=GROUP)
    if name not in offered.names:
        known = ", ".join([*(scorer.name for scorer in BUILT_IN), *offered.names])
        raise Refusal(f"There is no scorer named {name!r}. Install the package that has it; those here are {known}.")
    found = offered[name].load()
    if not (isinstance(found, type) and issubclass(found, Scorer) and found.name == name):
        raise Refusal(f"The entry point {offered[name].value} must be a safety_gate.Scorer whose `name` is {name!r}.")
    return found
