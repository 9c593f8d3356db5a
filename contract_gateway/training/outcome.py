"""Trains the outcome bottleneck: a belief that keeps what changes outcomes, and pays for every nat of it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from contract_gateway.grasping.looking import with_view_choice
from contract_gateway.grasping.table import Table
from contract_gateway.progress import bars
from safety_gate.layout import Floats
from safety_gate.outcome import network
from safety_gate.outcome.model import OutcomeModel
from safety_gate.outcome.packet import WIDTH, Singles

HIDDEN, EMBEDDING = 96, 64
BATCH, TRAINING_SAMPLES = 64, 4
SAMPLES, CANDIDATES = 32, 96  # at run time
JITTER = 0.035  # of an observation's scale, added in training so that no scene is learned by heart
LOOK_AHEAD = 1500  # scenes at most that teach the choice of view


@dataclass(frozen=True)
class Recipe:
    budgets: tuple[float, float, float] = (10.0, 1.0, 0.5)  # nats of rate worth one of success, margin and slip
    steps: int = 4000
    width: int = WIDTH
    bottleneck: bool = True  # without it the belief is a point, and free


def train(table: Table, recipe: Recipe, seed: int = 0) -> OutcomeModel:
    """A model that is not calibrated yet, and so certifies nothing."""
    random, scales = np.random.default_rng(seed), _scales(table)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        learned = _descend(table, recipe, {name: torch.tensor(v, dtype=torch.float32) for name, v in scales.items()})
    tried = table.actions[table.tried]
    half = random.standard_normal((SAMPLES // 2, recipe.width), np.float32) * recipe.bottleneck
    model = OutcomeModel(
        {name: values.detach().numpy() for name, values in learned.items()}
        | {
            "views": np.frombuffer("\n".join(table.views).encode(), np.uint8),
            "candidates": random.permutation(np.unique(tried, axis=0))[:CANDIDATES],
            "action_range": np.array([tried.min(axis=0), tried.max(axis=0)]),
            "noise": np.concatenate([half, -half]),
            "ranges": np.zeros(0),
            "scores": np.zeros(0),
            "risk": np.array(0.0),
            "working_risk": np.array(0.0),
        }
    )
    seen = table.observations
    beliefs = [model.believe({0: seen[:, 0], view: seen[:, view]}) for view in range(len(table.views))]
    pooled = np.concatenate([(belief.mean, belief.log_spread) for belief in beliefs], axis=1)
    model = model.changed(ranges=np.quantile(pooled, (0.001, 0.999), axis=1).swapaxes(0, 1).astype(np.float32))
    return with_view_choice(model, seen[:LOOK_AHEAD], random)


def _scales(table: Table) -> dict[str, ArrayLike]:
    """What brings inputs and outcomes to about one. An observation's values share a scale, as pixels must."""
    actions, (_, margin, slip) = table.actions[table.tried], table.outcomes[table.tried].T
    sizes = [each if len(each) else np.zeros(1) for each in (margin[~np.isnan(margin)], np.log(slip[slip > 0]))]
    spreads: dict[str, Floats | Singles] = {
        "observation_scale": 2 * table.observations.std(axis=0).max(axis=1),
        "action_scale": actions.std(axis=0),
        "outcome_scale": np.array([each.std() for each in sizes]),
    }
    return {
        **{name: np.where(spread > 1e-9, spread, 1.0) for name, spread in spreads.items()},
        "observation_centre": table.observations.mean(axis=0),
        "action_centre": actions.mean(axis=0),
        "outcome_centre": np.array([each.mean() for each in sizes]),
    }


def _layers(table: Table, width: int) -> dict[str, torch.Tensor]:
    shapes = {f"view{view}": (table.observations.shape[2], HIDDEN) for view in range(len(table.views))}
    shapes |= {f"deep{view}": (HIDDEN, HIDDEN) for view in range(len(table.views))}
    shapes |= dict.fromkeys(("pool", "more"), (HIDDEN, HIDDEN)) | dict.fromkeys(("mean", "spread"), (HIDDEN, width))
    shapes |= dict.fromkeys(("embed", "gain", "shift", "mix"), (EMBEDDING, EMBEDDING))
    shapes |= {"action": (table.actions.shape[2], EMBEDDING), "code": (width, EMBEDDING)}
    shapes |= {"outcome": (EMBEDDING, network.OUTPUTS)}
    layers = {name: torch.randn(shape) / math.sqrt(2 * shape[0]) for name, shape in shapes.items()}
    layers |= {f"{name}_bias": torch.zeros(shape[1]) for name, shape in shapes.items()}
    layers["gain_bias"] += 1
    layers["spread_bias"] -= 2  # a belief that starts as noise is ignored for good
    return {name: values.requires_grad_() for name, values in layers.items()}


def _descend(table: Table, recipe: Recipe, scales: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    layers = _layers(table, recipe.width)
    weights, budgets = layers | scales, torch.tensor(recipe.budgets)
    data = [torch.tensor(each, dtype=torch.float32) for each in (table.observations, table.actions, table.outcomes)]
    optimiser = torch.optim.AdamW(layers.values(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=recipe.steps)
    with bars() as progress:
        for step in progress.track(range(recipe.steps), description="Training"):
            rows = torch.randint(len(table), (BATCH,))
            seen, actions, outcomes = (each[rows] for each in data)
            # Every other step adds a second view, each in turn.
            views = [0, 1 + step // 2 % (len(table.views) - 1)] if step % 2 and len(table.views) > 1 else [0]
            blur = JITTER * weights["observation_scale"]
            features = [network.features(weights, v, torch.normal(seen[:, v], float(blur[v]))) for v in views]
            mean, log_spread = network.encode(weights, features)
            samples, rate = mean[:, None], 0.0
            if recipe.bottleneck:
                samples = samples + log_spread.exp()[:, None] * torch.randn(BATCH, TRAINING_SAMPLES, recipe.width)
                rate = ((mean**2 + (2 * log_spread).exp() - 1) / 2 - log_spread).sum(1).mean()
            each = network.log_likelihood(torch, weights, network.head(weights, samples, actions), outcomes[:, None])
            # One sample must explain all of a scene's attempts, so the spread stands for what they share unseen.
            distortion = -each.sum(2).logsumexp(1).mean(0)
            optimiser.zero_grad()
            (distortion @ budgets + min(1.0, 4 * step / recipe.steps) * rate).backward()
            torch.nn.utils.clip_grad_norm_(layers.values(), 5 * sum(recipe.budgets), foreach=True)
            optimiser.step()
            schedule.step()
    return weights
