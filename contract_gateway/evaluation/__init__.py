"""Replay, fault injection and reports."""
