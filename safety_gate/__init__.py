"""Decides whether an action may run. Arrays in, a decision out."""

from safety_gate.decision import Decision
from safety_gate.fitting import fit
from safety_gate.gate import Gate
from safety_gate.guard import Guard
from safety_gate.layout import Layout
from safety_gate.model import GateModel
from safety_gate.scorers.base import Scorer
from safety_gate.steps import Episode, Steps

__all__ = ["Decision", "Episode", "Gate", "GateModel", "Guard", "Layout", "Scorer", "Steps", "fit"]
