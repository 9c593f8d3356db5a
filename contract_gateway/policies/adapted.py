"""A policy that sees a channel through a function: an adapter from a version that it was not written for."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs
from numpy.typing import ArrayLike

from contract_gateway.policies.base import Observation, Policy
from safety_gate.estimate import Estimate


class Adapted(Policy):
    """Declares `version` of `channel` too, and passes each sound estimate of that version through `convert`."""

    def __init__(self, policy: Policy, channel: str, version: int, convert: Callable[[Estimate], Estimate]) -> None:
        self._policy, self._channel, self._version, self._convert = policy, channel, version, convert
        versions = policy.declaration.versions
        known = tuple(sorted({*versions.get(channel, (1,)), version}))
        self.declaration = structs.replace(policy.declaration, versions=versions | {channel: known})

    def reset(self) -> None:
        self._policy.reset()

    def act(self, observation: Observation) -> ArrayLike:
        return self._policy.act(self._adapt(observation))

    def _adapt(self, seen: Observation) -> Observation:
        contract, earlier = seen.contract, tuple(map(self._adapt, seen.earlier))
        estimate = contract.estimates.get(self._channel)
        if estimate and estimate.version == self._version and contract.channels[self._channel].valid:
            estimates = contract.estimates | {self._channel: self._convert(estimate)}
            contract = structs.replace(contract, estimates=estimates)
        shown = {name: contract.estimates[name] for name in seen.estimates}
        return replace(seen, contract=contract, earlier=earlier, estimates=shown)
