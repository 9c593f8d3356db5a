"""The fault campaign's task, its oracle, and its two ways of running."""
