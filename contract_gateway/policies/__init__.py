"""Policies, and the loop that runs one against a gateway."""
