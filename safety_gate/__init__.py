"""Decides whether an action may run."""
