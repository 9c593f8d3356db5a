"""A robot in teleoperation mode, for recording: `ros2 launch contract_gateway record.launch.py config:=FILE`."""

from launch import LaunchDescription

from contract_gateway.launching import description


def generate_launch_description() -> LaunchDescription:
    return description(teleoperation=True)
