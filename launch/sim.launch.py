"""The simulated arm behind the gateway: `ros2 launch contract_gateway sim.launch.py`."""

from launch import LaunchDescription

from contract_gateway.config import CONFIGS
from contract_gateway.launching import description


def generate_launch_description() -> LaunchDescription:
    return description(str(CONFIGS / "sim.yaml"))
