"""The encoder, the outcome head and their likelihood. Training passes torch tensors through these same functions."""

from collections.abc import Mapping, Sequence
from typing import Any

Tensor = Any  # a numpy array, or a torch tensor
Weights = Mapping[str, Tensor]

OUTPUTS = 6  # logit of success; margin's mean and log spread; logit of any slip; log slip's mean and log spread
TIGHTEST = -3.0  # log spread of an outcome, so that repeated values cannot make a density infinite


def features(weights: Weights, view: int, observation: Tensor) -> Tensor:
    """(..., hidden) for (..., F) observations of one view."""
    scaled = (observation - weights["observation_centre"][view]) / weights["observation_scale"][view]
    return _layer(weights, f"deep{view}", _layer(weights, f"view{view}", scaled).clip(0)).clip(0)


def encode(weights: Weights, seen: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The belief's mean and log spread, from the features of the first view and of any others."""
    pooled = _layer(weights, "pool", seen[0])
    for more in seen[1:]:
        pooled = pooled + _layer(weights, "more", more)
    return _layer(weights, "mean", pooled.clip(0)), _layer(weights, "spread", pooled.clip(0))


def head(weights: Weights, samples: Tensor, actions: Tensor) -> Tensor:
    """(..., K, N, OUTPUTS) for (..., K, width) samples of a belief, which modulate each of (..., N, A) actions."""
    scaled = (actions - weights["action_centre"]) / weights["action_scale"]
    action = _layer(weights, "embed", _layer(weights, "action", scaled).clip(0))[..., None, :, :]
    code = _layer(weights, "code", samples).clip(0)[..., None, :]
    mixed = (action * _layer(weights, "gain", code) + _layer(weights, "shift", code)).clip(0)
    return _layer(weights, "outcome", _layer(weights, "mix", mixed).clip(0))


def log_likelihood(xp: Any, weights: Weights, outputs: Tensor, outcomes: Tensor) -> Tensor:
    """(..., 3), up to constants, of (..., 3) success, margin and slip. A NaN counts for nothing. `xp` is the module."""
    success, margin, slip = (xp.nan_to_num(outcomes[..., column]) for column in range(3))
    centre, scale = weights["outcome_centre"], weights["outcome_scale"]

    def bernoulli(logit: Tensor, happened: Tensor) -> Tensor:
        return -xp.logaddexp(xp.zeros_like(logit), xp.where(happened, -logit, logit))

    def normal(column: int, value: Tensor) -> Tensor:
        log_spread = outputs[..., column + 1].clip(TIGHTEST)
        return -log_spread - ((value - outputs[..., column]) * xp.exp(-log_spread)) ** 2 / 2

    size = normal(4, (xp.log(xp.where(slip > 0, slip, 1.0)) - centre[1]) / scale[1])
    each = [
        bernoulli(outputs[..., 0], success > 0),
        normal(1, (margin - centre[0]) / scale[0]),
        bernoulli(outputs[..., 3], slip > 0) + size * (slip > 0),
    ]
    return xp.stack(each, -1) * ~xp.isnan(outcomes)


def _layer(weights: Weights, name: str, values: Tensor) -> Tensor:
    # As one matrix product, which numpy would otherwise repeat for each leading index.
    flat = values.reshape(-1, values.shape[-1]) @ weights[name] + weights[f"{name}_bias"]
    return flat.reshape(*values.shape[:-1], -1)
