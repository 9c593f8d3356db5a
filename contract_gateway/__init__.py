"""A runtime gateway between a learned policy and a real arm."""
