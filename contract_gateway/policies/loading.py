"""From a config's `policy:` section to a policy."""

import importlib
import runpy
from pathlib import Path

from msgspec.structs import replace

from contract_gateway.config import PolicySection
from contract_gateway.policies.base import Policy
from contract_gateway.policies.demonstration import DemonstrationPolicy
from safety_gate.errors import Refusal


def load_policy(section: PolicySection) -> Policy:
    """The policy, with the config's optional and dropped cameras added to its declaration."""
    policy = _build(section)
    declared = policy.declaration
    policy.declaration = replace(
        declared, optional=(*declared.optional, *section.optional), dropped=(*declared.dropped, *section.dropped)
    )
    return policy


def _build(section: PolicySection) -> Policy:
    source = section.source or ""
    if Path(source, "meta", "info.json").is_file():
        return DemonstrationPolicy(source)
    where, _, name = source.rpartition(":")
    if where and name.isidentifier():
        return _own(where, name)
    raise Refusal(f"The policy {source!r} is not a LeRobot dataset to follow, `file.py:Class` or `module:Class`.")


def _own(where: str, name: str) -> Policy:
    try:
        names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except (ImportError, OSError) as error:
        raise Refusal(f"Cannot load the policy from {where}: {error}.") from None
    policy = names[name]() if name in names else None
    if not isinstance(policy, Policy) or not hasattr(policy, "declaration"):
        raise Refusal(f"{where} has no class {name} that extends contract_gateway's Policy and has a `declaration`.")
    return policy
