"""Whether a policy honours the contract, from its behaviour under controlled interventions."""
