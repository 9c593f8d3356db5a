"""Importing the robot types registers them with LeRobot."""

from contract_gateway.lerobot_plugin import gated, robot

__all__ = ["gated", "robot"]
