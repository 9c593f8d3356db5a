"""Controlled changes to an estimate, and the losses that teach a network how to answer them.

Type I keeps the meaning, so the action must not change. Type II is ordered by severity, so caution must not fall.
Type III removes something, and has no right answer and no loss.
"""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator

from contract_gateway.contract import readouts
from safety_gate.estimate import UNITS, Estimate, Frame
from safety_gate.frames import express, flat


def reframed(estimate: Estimate, random: Generator) -> Estimate:
    """Type I: in a random frame, and any unit of its quantity."""
    turn, quantity = random.normal(size=4), UNITS[express(estimate).unit][0]
    frame = Frame("elsewhere", flat(random.normal(0, 0.2, 3)), flat(turn / np.linalg.norm(turn)))
    return express(estimate, frame, str(random.choice([unit for unit in UNITS if UNITS[unit][0] == quantity])))


def permuted(estimate: Estimate, random: Generator) -> Estimate:
    """Type I: the hypotheses in another order, with another one first."""
    count = len(estimate.hypotheses)
    order = random.permutation(count)
    order = np.roll(order, 1) if count and order[0] == 0 else order
    return replace(estimate, hypotheses=tuple(estimate.hypotheses[index] for index in order))


def averaged(estimate: Estimate) -> Estimate:
    """Type III: the hypotheses' mean, passed off as being as sure as the likeliest."""
    centre, best = readouts.mean(estimate), readouts.likeliest(estimate)
    return replace(estimate, values=centre.values, hypotheses=(replace(centre, covariance=best.covariance),))


def without_provenance(estimate: Estimate) -> Estimate:
    """Type III: no sources, and so no readings by source."""
    hypotheses = tuple(replace(each, readings=()) for each in estimate.hypotheses)
    return replace(estimate, provenance=None, hypotheses=hypotheses)


def without_correlation(estimate: Estimate) -> Estimate:
    """Type III: the sources pass for independent."""
    return replace(estimate, provenance=estimate.provenance and replace(estimate.provenance, correlations=()))


def without_negative_evidence(estimate: Estimate) -> Estimate:
    """Type III."""
    return replace(estimate, hypotheses=tuple(replace(each, misses=()) for each in estimate.hypotheses))


def equivariance_loss(intervened: Any, expected: Any) -> Any:
    """Type I: the mean squared norm between two (B, ...) batches of actions, as numpy arrays or torch tensors.

    `expected` is the action without the intervention, moved as it should move. Joint targets do not move at all.
    """
    return ((intervened - expected) ** 2).sum() / len(expected)


def order_loss(responses: Any, margin: float = 0.0) -> Any:
    """Type II: the mean over a batch of the sum, over all milder-severer pairs, of max(0, milder - severer + margin).

    `responses` is a (B, S) array or tensor of caution, such as the chance of a fallback, at S rising severities.
    A `margin` above 0 also penalises a flat response; half the responses' standard deviation is a start.
    """
    milder, severer = (index.tolist() for index in np.triu_indices(responses.shape[1], 1))
    return (responses[:, milder] - responses[:, severer] + margin).clip(min=0).sum() / len(responses)
