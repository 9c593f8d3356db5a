"""Whether the scene's estimator is as sure as it should be. A policy can be no better than the weights that it gets."""

from contextlib import closing

import numpy as np

from contract_gateway.evaluation.audit.results import Bin, Calibration
from contract_gateway.sim.lookalike import vision
from contract_gateway.sim.lookalike.cameras import CAMERAS
from contract_gateway.sim.lookalike.scene import LookAlike
from safety_gate.frames import express, square
from safety_gate.hypotheses import posterior

SCENES = 300
BINS = 10
ELLIPSE = -2 * np.log(0.05)  # the squared Mahalanobis distance that holds 95% of a Gaussian in the plane


def calibration(seed: int) -> Calibration:
    sure, right, likelihoods, briers, inside = [], [], [], [], []
    with closing(LookAlike()) as scene:
        for number in np.random.default_rng([seed, 2]).integers(2**32, size=SCENES):
            scene.reset(int(number))
            estimate = vision.estimate({name: scene.render(name) for name in CAMERAS})
            if estimate.problem:
                continue
            hypotheses = posterior(express(estimate))
            errors = [(scene.cube - each.values)[:2] for each in hypotheses]
            truth = next((n for n, error in enumerate(errors) if np.hypot(*error) < vision.SAME), len(hypotheses))
            weights = np.array([each.weight for each in hypotheses])
            weights = np.append(weights, max(1e-9, 1 - weights.sum()))
            sure.append(weights[0])
            right.append(truth == 0)
            likelihoods.append(weights[truth])
            briers.append(np.square(weights - np.eye(len(weights))[truth]).sum())
            if truth < len(hypotheses):
                covariance = square(hypotheses[truth].covariance)[:2, :2]
                inside.append(errors[truth] @ np.linalg.solve(covariance, errors[truth]) <= ELLIPSE)
    places = np.minimum(np.multiply(sure, BINS).astype(int), BINS - 1)
    members = [places == place for place in np.unique(places)]
    curve = [Bin(int(m.sum()), float(np.array(sure)[m].mean()), float(np.array(right)[m].mean())) for m in members]
    ece = sum(each.count * abs(each.confidence - each.accuracy) for each in curve) / len(sure)
    nll, brier, coverage = (float(np.mean(values)) for values in (-np.log(likelihoods), briers, inside))
    return Calibration(len(sure), ece, nll, brier, coverage, tuple(curve))
