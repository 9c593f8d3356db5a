"""From a table, or from the simulator, to a calibrated outcome model."""

import math

import numpy as np

from contract_gateway.grasping.calibrating import calibrated, with_first_look
from contract_gateway.grasping.table import Table
from contract_gateway.training.outcome import Recipe, train
from safety_gate.errors import Refusal
from safety_gate.outcome.conformal import check_support
from safety_gate.outcome.model import OutcomeModel

FIRST_LOOK, CALIBRATION = 0.1, 0.2  # shares of a table's scenes
CORPUS, FIRST_TRIALS, TRIALS = range(3)  # streams of a seed; other tables take others


def from_table(table: Table, risk: float, recipe: Recipe, seed: int = 0) -> OutcomeModel:
    """Calibrated on the action that it selects among each held-out scene's attempts."""
    order = np.random.default_rng(seed).permutation(len(table))
    final, first = math.ceil(CALIBRATION * len(table)), math.ceil(FIRST_LOOK * len(table)) * (len(table.views) > 1)
    check_support(first or final, risk)
    if len(np.unique(table.success[table.tried])) < 2:
        raise Refusal("Every attempt in this table has the same `success`. Add attempts with the other outcome.")
    model = train(table[order[final + first :]], recipe, seed)
    if first:
        model = with_first_look(model, table[order[final : final + first]], risk)
    return calibrated(model, table[order[:final]], risk)


def from_simulator(scenes: int, risk: float, recipe: Recipe, seed: int = 0) -> tuple[OutcomeModel, Table]:
    """Calibrated on fresh scenes, on the grasp that it selects among all its candidates. Also gives the corpus."""
    from contract_gateway.grasping.corpus import simulate

    check_support(scenes // 5, risk)
    corpus = simulate(scenes, (seed, CORPUS))
    model = train(corpus, recipe, seed)
    model = with_first_look(model, simulate(scenes // 5, (seed, FIRST_TRIALS), chooser=model), risk)
    return calibrated(model, simulate(scenes * 4 // 5, (seed, TRIALS), chooser=model), risk), corpus
