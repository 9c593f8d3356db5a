"""Outcome models for grasping: the table, the simulated corpus, looking, choosing and checking."""
