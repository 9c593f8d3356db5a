"""The commands that start, or speak to, a running robot."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

from typer import Argument, Exit, Option

from contract_gateway.cli.options import Json

POLICY_HELP = "A checkpoint, a dataset to follow, a server's address, or file.py:Class."


def demo(
    json: Json = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the demonstrations, gate and report here.")] = None,
) -> None:
    """Fit a gate in the simulator, run the task, then inject five faults."""
    import mujoco  # noqa: F401 (so that its absence is named here)

    become("demo", *(["--json"] if json else []), *(["--out", str(out.expanduser())] if out else []))


def run(
    config: Annotated[Path, Argument(help="The robot's YAML config.", show_default=False)],
    policy: Annotated[str | None, Option(metavar="P", help=POLICY_HELP)] = None,
    gate: Annotated[Path | None, Option(metavar="FILE", help="The gate file.")] = None,
    teleoperation: Annotated[bool, Option("--teleoperation", help="For recording: no gate file, no policy.")] = False,
) -> None:
    """Start every process that a config calls for, until Ctrl-C."""
    from contract_gateway.host import stop_flag
    from contract_gateway.processes import processes
    from contract_gateway.supervisor import Supervisor

    _require_ros()
    wanted = processes(config, policy, gate, teleoperation)
    stopping = stop_flag()
    with Supervisor(wanted) as supervisor:
        status = supervisor.wait(stopping)
    raise Exit(status)


def policy(
    source: Annotated[str, Argument(help=POLICY_HELP, show_default=False)],
    config: Annotated[Path | None, Option(metavar="FILE", help="Take the link and policy settings from this.")] = None,
    connect: Annotated[str | None, Option(metavar="tcp://HOST:PORT", help="A gateway on another machine.")] = None,
    keys: Annotated[Path | None, Option(metavar="DIR", help="The client folder that `keys` made.")] = None,
    jpeg: Annotated[int | None, Option(min=1, max=100, help="Ask for JPEG frames of this quality.")] = None,
    task: Annotated[str | None, Option(help="The instruction, for a policy that reads one.")] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The dataset that a server was trained on.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="CAMERA", help="A camera that it knowingly ignores.")] = None,
) -> None:
    """Run a policy against a running gateway. It needs no ROS."""
    import logging

    from msgspec.structs import replace

    from contract_gateway.config import Link, PolicySection, load_config
    from contract_gateway.host import stop_flag
    from contract_gateway.link.security import local
    from contract_gateway.policies.consumer import consume
    from contract_gateway.policies.loading import load_policy

    stopping = stop_flag()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    loaded = load_config(config, source) if config else None
    section = loaded.policy if loaded else PolicySection(source=os.path.expanduser(source))  # noqa: PTH111 (or a URL)
    dropped = (*section.dropped, *(drop or ()))
    section = replace(section, task=task or section.task, data=data or section.data, dropped=dropped)
    given = Link(endpoint=connect, keys=keys.expanduser() if keys else None)
    link = local(loaded.link) if loaded and not connect else given
    consume(load_policy(section), link, stopping, jpeg)


def keys(folder: Annotated[Path, Argument(help="Where to make them.", show_default=False)]) -> None:
    """Make the keys for a link between two machines."""
    from contract_gateway.link.security import CLIENT, ROBOT, make_keys

    make_keys(folder.expanduser())
    print(f"Name {folder / ROBOT} under `link: keys:` in the robot's config.")
    print(f"Move {folder / CLIENT} to the policy's machine, and pass it to `contract-gateway policy --keys`.")


def stop() -> None:
    """Hold the arm where it is, until `reset`."""
    become("operator", "stop")


def reset() -> None:
    """Lift a latched hold, if its cause is gone."""
    become("operator", "reset")


def recover() -> None:
    """Move slowly back to the start pose, or hand over to a connected teleoperator."""
    become("operator", "recover")


def new_episode() -> None:
    """Reset the policy, and whatever the gate accumulates."""
    become("operator", "new_episode")


def become(node: str, *arguments: str) -> NoReturn:
    """Replace this process with a node. Only the nodes import ROS."""
    _require_ros()
    os.execv(sys.executable, [sys.executable, "-m", f"contract_gateway.nodes.{node}", *arguments])


def _require_ros() -> None:
    if find_spec("rclpy") is None:
        from safety_gate.errors import Refusal

        raise Refusal(
            'This needs ROS 2. Source your installation or, without one, in the checkout: pip install ".[ros]"'
        )
