"""Calibrating a model on the actions that it selects, and following a shift."""

import numpy as np

from contract_gateway.grasping.looking import look
from contract_gateway.grasping.table import Table
from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Mask
from safety_gate.outcome import conformal
from safety_gate.outcome.model import OutcomeModel


def check_fit(model: OutcomeModel, table: Table) -> None:
    ours = model.views, model.arrays["observation_centre"].shape[1], model.candidates.shape[1]
    theirs = table.views, table.observations.shape[2], table.actions.shape[2]
    if ours != theirs:
        both = (f"views {', '.join(views)} of {size} values and actions of {a}" for views, size, a in (ours, theirs))
        raise Refusal("The model has {}, but the table has {}. Give a table like its own.".format(*both))


def confidences(model: OutcomeModel, table: Table) -> Floats:
    """(S, N) of each attempt, by the belief that would have crossed the link."""
    check_fit(model, table)
    scenes = zip(table.observations, table.actions, strict=True)
    return np.array([model.confidence(look(model, seen.__getitem__)[0], actions) for seen, actions in scenes])


def selected(ranking: Floats, table: Table) -> tuple[Floats, Mask]:
    """Per scene, the highest of the (S, N) `ranking` among its attempts, and whether that one succeeded."""
    best = np.arange(len(table)), np.where(table.tried, ranking, -np.inf).argmax(axis=1)
    return ranking[best], table.success[best]


def with_first_look(model: OutcomeModel, table: Table, risk: float) -> OutcomeModel:
    """Fixes when to look again. The final calibration covers that choice, so it must use other scenes."""
    return model.changed(first_limit=calibrated(model, table, risk).limit)


def calibrated(model: OutcomeModel, table: Table, risk: float) -> OutcomeModel:
    conformal.check_support(len(table), risk)
    return model.changed(scores=_scores(model, table), risk=risk, working_risk=risk)


def updated(model: OutcomeModel, table: Table) -> OutcomeModel:
    """A new model, after feedback on these scenes in order. They must include those where it would have abstained."""
    before = model.arrays["scores"], float(model.arrays["working_risk"])
    scores, working = conformal.follow(*before, model.risk, _scores(model, table))
    # The working risk wanders, and once it is locked no miss can bring it back. So it may only be the stricter.
    return model.changed(scores=scores, working_risk=min(working, model.risk))


def _scores(model: OutcomeModel, table: Table) -> Floats:
    return conformal.scores(*selected(confidences(model, table), table))
