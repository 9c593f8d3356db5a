"""The payload of an estimated channel: what an estimator believes, rather than what a sensor read."""

import math

import msgspec


class Estimate(msgspec.Struct, frozen=True, omit_defaults=True):
    """An estimator that cannot tell says so in `problem`. It never sends a guess as a measurement."""

    values: tuple[float, ...] = ()  # as many as the config's `size`; scorers get them as features
    data: bytes = b""  # for a payload with a packing of its own
    problem: str = ""  # why it is no evidence

    def defect(self) -> str:
        """Why this estimate is no evidence, whether or not its estimator admits it."""
        return self.problem or ("" if all(map(math.isfinite, self.values)) else "its values are not finite.")
