"""The cube channel of the look-alike scene, from whichever of its two cameras are fresh and valid."""

import time

from msgspec.structs import replace

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.nodes.estimator import EstimatePublisher
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import Shell, main
from contract_gateway.robot import Robot
from contract_gateway.sim.lookalike import vision
from contract_gateway.sim.lookalike.cameras import CAMERAS, SIZE
from safety_gate.channels import channel_fault
from safety_gate.errors import Refusal


def run(shell: Shell, config: Config, part: int = 0) -> None:
    cameras = {name: camera for name, camera in config.cameras.items() if name in CAMERAS and camera.size == SIZE}
    estimators = list(config.estimates.values())[part : part + 1]
    if not cameras or [each.size for each in estimators] != [3]:
        raise Refusal(f"The cube node needs an estimate with `size: 3`, and a camera `top` or `side` of size {SIZE}.")
    own = replace(config, cameras=cameras, estimates={})
    robot = Robot.from_config(own)
    stamper, publisher = robot.stamper(), EstimatePublisher(shell.node, estimators[0].topic)

    def look() -> None:
        """With no picture to go by it says nothing, and its last estimate ages."""
        channels = stamper.stamp(time.monotonic())[0]
        frames = stamper.frames().items()
        good = {name: frame for name, frame in frames if not channel_fault(name, channels[name], robot.max_age[name])}
        if good:
            captured = time.time() - max(channels[name].age or 0.0 for name in good)
            publisher.publish(vision.estimate(good), captured)

    shell.node.create_timer(1.0, Sensors(shell.node, own, Intake(own, stamper), lambda take: take()).match)
    shell.node.create_timer(1 / estimators[0].rate, look)
    for _ in shell.running():
        shell.spin(0.1)


if __name__ == "__main__":
    main("cube", run)
