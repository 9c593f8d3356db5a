"""The tower channel, from the config's camera named `corner`, or its only one, whatever topic that is on."""

import time

from msgspec.structs import replace

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.jenga.state import CAMERA, SIZE
from contract_gateway.jenga.vision import TowerReader
from contract_gateway.nodes.estimator import EstimatePublisher
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import Shell, main
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate


def run(shell: Shell, config: Config, part: int = 0) -> None:
    camera = next(iter(config.cameras)) if len(config.cameras) == 1 else CAMERA
    estimators = list(config.estimates.values())[part : part + 1]
    if camera not in config.cameras or [each.size for each in estimators] != [SIZE]:
        raise Refusal(f"The tower node needs an estimate with `size: {SIZE}`, and one camera or one named `{CAMERA}`.")
    # A stamper of its own, joints and all, so that a frozen or late camera cannot pass for a tower that stands still.
    own = replace(config, cameras={camera: config.cameras[camera]}, estimates={})
    stamper, reader = Robot.from_config(own).stamper(), TowerReader()
    sensors = Sensors(shell.node, own, Intake(own, stamper), lambda take: take())
    shell.node.create_timer(1.0, sensors.match)
    publisher, last = EstimatePublisher(shell.node, estimators[0].topic), None
    for _ in shell.running():
        shell.spin(0.1)
        if (picture := stamper.frames().get(camera)) is None or picture is last:
            continue
        last, now, wall = picture, time.monotonic(), time.time()
        channel = stamper.stamp(now)[0][camera]
        age = channel.age or 0.0
        unseen = Estimate(problem=f"its camera is no evidence: {channel.detail}")
        publisher.publish(reader.read(picture, now - age) if channel.valid else unseen, wall - age)


if __name__ == "__main__":
    main("tower", run)
