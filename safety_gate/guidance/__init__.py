"""Steers a drifting policy back to its demonstrations. It changes proposals, and decides nothing."""
