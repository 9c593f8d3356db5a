"""Scorers: one file each, behind the protocol in `base`."""

from safety_gate.scorers.base import Scorer
from safety_gate.scorers.effect import Effect
from safety_gate.scorers.novelty import Novelty
from safety_gate.scorers.seam import Seam
from safety_gate.scorers.student import Student
from safety_gate.scorers.view import View

BUILT_IN: tuple[type[Scorer], ...] = (Novelty, Effect, Seam, View, Student)
