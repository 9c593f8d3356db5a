"""Finds and names a mismatch between a run's commands and its motion. It never holds the arm, and never repairs."""
