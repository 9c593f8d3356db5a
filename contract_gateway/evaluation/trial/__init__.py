"""A paired trial of gates: the same policy meets the same scenarios behind a shadow gate and behind each real one."""
