"""The process list as a `ros2 launch` description."""

from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction

from contract_gateway.processes import Process, processes


def description(config: str | None = None, teleoperation: bool = False) -> LaunchDescription:
    """`config` is the default of the argument of that name; without one the argument is required."""
    return LaunchDescription(
        [
            DeclareLaunchArgument("config", default_value=config, description="The robot's YAML config"),
            DeclareLaunchArgument("policy", default_value="", description="The policy, in place of the config's"),
            DeclareLaunchArgument("gate", default_value="", description="The gate file, in place of the config's"),
            OpaqueFunction(function=_actions, args=[teleoperation]),
        ]
    )


def _actions(context: LaunchContext, teleoperation: bool) -> list[ExecuteProcess]:
    given = context.launch_configurations
    return [_action(process) for process in processes(given["config"], given["policy"], given["gate"], teleoperation)]


def _action(process: Process) -> ExecuteProcess:
    def on_exit(event: Any, context: LaunchContext) -> None:
        # Raising is the one way to end a launch with a failing status.
        if not context.is_shutdown and process.ends_run(event.returncode):
            raise RuntimeError(f"the {process.name} process ended with status {event.returncode}, so the run stops")

    return ExecuteProcess(
        cmd=list(process.command),
        name=process.name,
        additional_env=process.environment,
        output="screen",
        on_exit=on_exit,
    )
