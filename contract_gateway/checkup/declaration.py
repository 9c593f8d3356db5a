"""Writes the declaration of a config's policy as JSON. It runs in the policy's own Python."""

import sys
from contextlib import redirect_stdout

import msgspec

from contract_gateway.config import load_config
from contract_gateway.policies.loading import load_policy
from safety_gate.errors import Refusal

if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            policy = load_policy(load_config(sys.argv[1], sys.argv[2]).policy)
    except (Refusal, OSError) as refusal:
        sys.exit(str(refusal))
    print(msgspec.json.encode(policy.declaration).decode())
