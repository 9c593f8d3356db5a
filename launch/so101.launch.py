"""A real arm behind the gateway: `ros2 launch contract_gateway so101.launch.py config:=FILE policy:=P gate:=FILE`."""

from launch import LaunchDescription

from contract_gateway.launching import description


def generate_launch_description() -> LaunchDescription:
    return description()
