"""Certifying an action by its predicted outcome, from a belief of ten bytes."""
