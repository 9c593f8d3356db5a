"""How good a model is on a table that it has not seen. Shares are fractions; None where there is nothing to count."""

import math

import numpy as np
from scipy.stats import rankdata

from contract_gateway.grasping import looking
from contract_gateway.grasping.adaptation import adapt
from contract_gateway.grasping.calibrating import confidences, selected
from contract_gateway.grasping.table import Table
from safety_gate.layout import Floats, Mask
from safety_gate.outcome import conformal
from safety_gate.outcome.model import OutcomeModel

COMMITMENT = 0.25

Figures = dict[str, float | None]


def evaluate(model: OutcomeModel, table: Table) -> dict[str, Figures]:
    confidence = confidences(model, table)
    found = {"certificate": certificate(model, *selected(confidence, table)), "ranking": ranking(confidence, table)}
    if len(model.views) > 1:
        found["second_view"] = second_view(model, table)
    if table.tried[:, 1:].any():
        found["probe"] = probe(model, table)
    return found


def certificate(model: OutcomeModel, confidence: Floats, success: Mask) -> Figures:
    """For one action a scene. Coverage is what is promised; precision is what an operator feels."""
    safe = np.array([model.state(each) == "safe" for each in confidence])
    return {
        "scenes": len(success),
        "nominal": 1 - model.risk,
        "coverage": share(conformal.scores(confidence, success) <= model.limit),
        "certified_precision": share(success[safe]),
        "abstention": share(~safe),
        "success_if_always_acting": share(success),
    }


def ranking(score: Floats, table: Table) -> Figures:
    """For an (S, N) score of each attempt. Only scenes with both outcomes have an AUC of their own."""
    within = [auc(row[tried], won[tried]) for row, won, tried in zip(score, table.success, table.tried, strict=True)]
    ranked = np.array([each for each in within if each is not None])
    best, success = selected(score, table)
    return {
        "within_scene_auc": share(ranked),
        "ranked_scenes": len(ranked),
        "pooled_auc": auc(score[table.tried], table.success[table.tried]),
        "success_at_25": share(success[np.argsort(-best, kind="stable")[: math.ceil(COMMITMENT * len(best))]]),
    }


def second_view(model: OutcomeModel, table: Table) -> Figures:
    """The share of doubt that a second view removes, scored on samples that took no part in choosing it."""
    random = np.random.default_rng(0)
    choosing, scoring = (looking.doubts(model, table.observations, random) for _ in range(2))

    def removed(left: Floats) -> float | None:
        return float(1 - left.sum() / scoring[:, 0].sum()) if scoring[:, 0].any() else None

    scenes = np.arange(len(table))
    return {
        "random": removed(scoring[:, 1:].mean(axis=1)),
        "chosen": removed(scoring[scenes, [looking.best_view(model, seen[0]) for seen in table.observations]]),
        "looking_ahead": removed(scoring[scenes, 1 + choosing[:, 1:].argmin(axis=1)]),
    }


def probe(model: OutcomeModel, table: Table) -> Figures:
    """The log loss of success in a scene's other attempts, in nats, before and after learning from its first."""
    beliefs, losses = model.believe({0: table.observations[:, 0]}), []
    for scene, (actions, outcomes) in enumerate(zip(table.actions, table.outcomes, strict=True)):
        others = 1 + np.flatnonzero(table.tried[scene, 1:])
        if len(others):
            both = beliefs[scene], adapt(model, beliefs[scene], actions[0], outcomes[0])
            chances = np.array([model.chances(belief, actions[others]).mean(axis=0) for belief in both])
            losses.append(-np.log((1 - conformal.scores(chances, table.success[scene, others])).clip(1e-9)))
    before, after = np.concatenate(losses, axis=1).mean(axis=1).tolist()
    return {"log_loss_before": before, "log_loss_after": after}


def auc(score: Floats, success: Mask) -> float | None:
    won, lost = int(success.sum()), int((~success).sum())
    return float((rankdata(score)[success].sum() - won * (won + 1) / 2) / (won * lost)) if won and lost else None


def share(values: Floats | Mask) -> float | None:
    return float(values.mean()) if len(values) else None
