"""The processes that a config calls for. `contract-gateway run` and the launch files both start this list."""

import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from contract_gateway.config import load_config
from contract_gateway.host import SUPERVISED
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal

REFUSED = 2  # the exit status of a process that refused its input

# The nodes work on small arrays, where a pool of threads only adds jitter.
_TUNING = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
# glibc would hand each frame's memory back and fault it in again, which is a quarter of the gateway's time.
_TUNING |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
# Another Python must not inherit this one's ROS: the wheels' start-up hook, or a sourced installation's packages.
OTHER_PYTHON = ("env", "-u", "_ROS_WHEELS_BOOTSTRAP_COMPLETE", "-u", "PYTHONPATH")


@dataclass(frozen=True)
class Process:
    name: str
    command: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    essential: bool = True

    def ends_run(self, status: int) -> bool:
        """Whether the others stop too. Without a policy they go on holding the arm, ready for the next one."""
        return self.essential or status == REFUSED


def processes(
    path: str | Path, policy: str | None = None, gate: str | Path | None = None, teleoperation: bool = False
) -> list[Process]:
    """Refuses a bad config or gate file before anything starts."""
    config = load_config(path, policy, gate, teleoperation)
    if (
        config.sim
        and config.sim.scene == "cube"
        and config.mode == "policy"
        and not (config.gate and config.policy.source)
    ):
        from contract_gateway.sim.starter import DEMONSTRATIONS, GATE, cached_starter

        starter = cached_starter()
        config = load_config(path, config.policy.source or str(starter / DEMONSTRATIONS), config.gate or starter / GATE)
    if config.sim and config.sim.scene == "lookalike" and config.mode == "policy" and not config.gate:
        from contract_gateway.sim.lookalike.starter import cached_gate

        config = load_config(path, policy, cached_gate())
    Terms.from_config(config)
    if any(arm.port for arm in config.arms) and find_spec("rustypot") is None:
        raise Refusal('Our arm driver needs rustypot. In the checkout: pip install ".[arm]"')

    path = str(Path(path).expanduser().absolute())
    gate_option = ("--gate", str(config.gate)) if config.gate else ()

    def node(name: str, *options: str, part: int | None = None, essential: bool = True, module: str = "") -> Process:
        command = (sys.executable, "-m", module or f"contract_gateway.nodes.{name}", path, *options)
        command += ("--teleoperation",) * teleoperation
        if part is not None:
            name, command = f"{name}_{part}", (*command, "--part", str(part))
        return Process(name, command, {SUPERVISED: "1"} | ({} if name == "policy" else _TUNING), essential)

    found = [node("sim")] if config.sim else []
    found += [node("arm", part=part) for part, arm in enumerate(config.arms) if arm.port]
    cameras = enumerate(config.cameras.values())
    found += [node("camera", part=part, essential=False) for part, camera in cameras if camera.device is not None]
    for part, estimator in enumerate(config.estimates.values()):
        if estimator.module:
            found.append(node("estimator", *gate_option, part=part, essential=False, module=estimator.module))
    found += [node("gateway", *gate_option), node("gate", *gate_option)]
    if config.recorder.enabled:
        found.append(node("recorder", *gate_option, essential=False))
    if config.console.enabled:
        found.append(node("console", essential=False))
    if source := config.policy.source:
        if python := config.policy.python:
            command = (*OTHER_PYTHON, str(python), "-m", "contract_gateway", "policy", source, "--config", path)
            found.append(Process("policy", command, {SUPERVISED: "1"}, essential=False))
        else:
            found.append(node("policy", "--policy", source, essential=False))
    return found
