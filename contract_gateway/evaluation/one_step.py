"""The published baseline: models of one transition, and localisation over a vocabulary of inverses.

Zhu, Li and Tang, "Detecting Silent Action-Interface Mismatch with Calibrated Relational World Models",
arXiv 2611.06653. States and actions are plain columns here, so they may differ in width and meaning.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from safety_gate.errors import Refusal
from safety_gate.layout import Floats, Layout
from safety_gate.steps import Episode

Method = Literal["ridge", "joint", "conditional"]
METHODS: tuple[Method, ...] = ("ridge", "joint", "conditional")
PENALTY = 1e-2
COMPONENTS = 4
JITTER = 1e-3  # added to each component's variances


@dataclass(frozen=True)
class Transitions:
    states: Floats  # (N, S)
    actions: Floats  # (N, A)
    changes: Floats  # (N, S) the next state less the state

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> "Transitions":
        parts = [(each.states[:-1], each.actions[:-1], np.diff(each.states, axis=0)) for each in episodes]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: NDArray[Any]) -> "Transitions":
        return Transitions(self.states[rows], self.actions[rows], self.changes[rows])

    def acting(self, actions: Floats) -> "Transitions":
        """Other actions, with the recorded outcome."""
        return Transitions(self.states, actions, self.changes)


@dataclass(frozen=True)
class Mutation:
    """`actions[:, columns] = factor * actions[:, sources] + shift`. A swap's sources are its columns reversed."""

    kind: str
    columns: tuple[int, ...]
    factor: float = 1.0
    shift: float = 0.0

    def apply(self, actions: Floats) -> Floats:
        changed = actions.copy()
        sources = self.columns[::-1] if self.kind == "swap" else self.columns
        changed[:, self.columns] = self.factor * actions[:, sources] + self.shift
        return changed

    def undo(self, actions: Floats) -> Floats:
        return Mutation(self.kind, self.columns, 1 / self.factor, -self.shift / self.factor).apply(actions)


def vocabulary(layout: Layout, travel: float = 100.0, offset: float = 2.0) -> list[Mutation]:
    """The paper's families on every joint and pair. A gripper's `travel` and the `offset` are in degrees."""
    every, arm = tuple(range(len(layout.joints))), tuple(np.flatnonzero(~layout.grippers).tolist())
    found = [Mutation("swap", pair) for pair in combinations(every, 2)]
    for columns in dict.fromkeys(filter(None, [every, arm, *((column,) for column in every)])):
        wrong = math.degrees(1) if layout.degree[columns[0]] < 0.5 else math.radians(1)
        found += [Mutation("scale", columns, 0.5), Mutation("units", columns, wrong)]
    for column, degree in enumerate(layout.degree):
        found.append(Mutation("sign", (column,), -1.0))
        found += [Mutation("offset", (column,), shift=way * offset * degree) for way in (1, -1)]
        if layout.grippers[column]:
            found.append(Mutation("gripper_polarity", (column,), -1.0, travel * degree))
    return found


class OneStep:
    """Ridge regression of the change on state and action, and one Gaussian mixture over all three."""

    def __init__(self, train: Transitions, seed: int = 0) -> None:
        rows = np.hstack([train.states, train.actions, train.changes])
        if len(rows) < 10 * COMPONENTS:
            raise Refusal(f"The baseline has {len(rows)} transitions to fit on. Give it at least {10 * COMPONENTS}.")
        self._mean, self._std = rows.mean(axis=0), np.where(rows.std(axis=0) > 1e-9, rows.std(axis=0), 1.0)
        self._inputs = rows.shape[1] - train.changes.shape[1]
        rows = self._standard(train)
        x, y = np.hsplit(rows, [self._inputs])
        self._weights = np.linalg.solve(x.T @ x + PENALTY * np.eye(self._inputs), x.T @ y)
        self._rmse = np.sqrt(((y - x @ self._weights) ** 2).mean(axis=0)).clip(1e-6)
        self.mixture = GaussianMixture(COMPONENTS, reg_covar=JITTER, random_state=seed).fit(rows)
        # The inputs come first, so the leading block of each factor is that of their marginal.
        factors = np.linalg.cholesky(self.mixture.covariances_)
        self._whiten = np.array([solve_triangular(each, np.eye(len(each)), lower=True).T for each in factors])
        self._norms = np.log(math.sqrt(math.tau) * np.diagonal(factors, axis1=1, axis2=2))

    def scores(self, transitions: Transitions) -> Floats:
        """(3, N) in the order of METHODS; higher is stranger."""
        rows = self._standard(transitions)
        x, y = np.hsplit(rows, [self._inputs])
        ridge = np.sqrt((((y - x @ self._weights) / self._rmse) ** 2).mean(axis=1))
        terms = ((rows - self.mixture.means_[:, None]) @ self._whiten) ** 2 / 2 + self._norms[:, None]
        prior = np.log(self.mixture.weights_)[:, None]
        joint, inputs = (-logsumexp(prior - terms[..., :end].sum(axis=2), axis=0) for end in (None, self._inputs))
        return np.array([ridge, joint, joint - inputs])

    def undone(self, transitions: Transitions, mutations: Sequence[Mutation]) -> Floats:
        """(1 + len(mutations), 3, N) the scores as they are, then with each undone. The lowest names the fault."""
        candidates = [transitions.actions, *(each.undo(transitions.actions) for each in mutations)]
        repeated = transitions.take(np.tile(np.arange(len(transitions.actions)), len(candidates)))
        scores = self.scores(repeated.acting(np.concatenate(candidates)))
        return scores.reshape(len(METHODS), len(candidates), -1).swapaxes(0, 1)

    def _standard(self, transitions: Transitions) -> Floats:
        rows: Floats = (
            np.hstack([transitions.states, transitions.actions, transitions.changes]) - self._mean
        ) / self._std
        return rows
