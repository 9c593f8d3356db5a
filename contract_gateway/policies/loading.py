"""From a config's `policy:` section to a policy."""

import importlib
import runpy
from pathlib import Path

from msgspec.structs import replace

from contract_gateway.config import PolicySection
from contract_gateway.policies.base import Policy
from contract_gateway.policies.checkpoint import COPY_AGAIN, find_checkpoint, read_checkpoint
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
    if source.startswith(("ws://", "wss://")):
        from contract_gateway.policies.openpi import OpenpiPolicy

        return OpenpiPolicy(section)
    if source.startswith("groot://"):
        from contract_gateway.policies.groot import GrootPolicy

        return GrootPolicy(section)
    if source.endswith(".gate"):
        from contract_gateway.grasping.policy import GraspPolicy
        from contract_gateway.recordings.gate_file import read_gate

        return GraspPolicy(read_gate(source))
    if source and find_checkpoint(source):
        return _checkpoint(source, section)
    if Path(source, "meta", "info.json").is_file():
        return DemonstrationPolicy(source)
    where, _, name = source.rpartition(":")
    if where and name.isidentifier():
        return _own(where, name)
    raise Refusal(
        f"The policy {source!r} is not a LeRobot checkpoint's folder, a dataset to follow, `file.py:Class`, "
        "`module:Class`, an openpi server (ws://HOST:PORT) or a GR00T server (groot://HOST:PORT). "
        "Fetch a checkpoint from the Hub with `hf download NAME --local-dir FOLDER`."
    )


def _checkpoint(source: str, section: PolicySection) -> Policy:
    """Everything that can be refused without torch is, since importing it takes seconds."""
    checkpoint = read_checkpoint(source)
    folder = checkpoint.folder
    if (folder / "adapter_config.json").exists():
        raise Refusal(f"{folder} is a PEFT adapter. Merge it into its base model, and save that as a checkpoint.")
    if not any(folder.glob("model*.safetensors")):
        raise Refusal(f"{folder} has no model.safetensors, and no other format is read. {COPY_AGAIN}")
    if checkpoint.declaration.statistics is None:
        raise Refusal(
            f"{folder} has no normaliser statistics for the joints, so nothing shows which arm and units it is for. "
            f"If it is a base model, fine-tune it on your recordings. If not: {COPY_AGAIN}"
        )
    if checkpoint.reads_task and not section.task:
        raise Refusal(
            f"{folder} reads an instruction. Give the one that it was trained with: --task, or `policy: task:`."
        )
    if section.optional:
        raise Refusal(f"A checkpoint cannot act without a camera. Take {section.optional[0]} out of `optional`.")
    import lerobot  # noqa: F401 (so that its absence is named here)

    from contract_gateway.policies.lerobot_policy import LeRobotPolicy

    return LeRobotPolicy(checkpoint, section.task)


def _own(where: str, name: str) -> Policy:
    try:
        names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except (ImportError, OSError) as error:
        raise Refusal(f"Cannot load the policy from {where}: {error}.") from None
    policy = names[name]() if name in names else None
    if not isinstance(policy, Policy) or not hasattr(policy, "declaration"):
        raise Refusal(f"{where} has no class {name} that extends contract_gateway's Policy and has a `declaration`.")
    return policy
