"""The belief node: cameras in, ten bytes out."""

import time

import numpy as np

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.grasping import sight
from contract_gateway.grasping.model_file import certifier_of
from contract_gateway.grasping.sender import Sender
from contract_gateway.nodes.estimator import EstimatePublisher
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import Shell, main
from contract_gateway.terms import Terms
from safety_gate.channels import channel_fault
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate
from safety_gate.events import JOINTS
from safety_gate.layout import Pixels


class BeliefNode:
    """It stamps its inputs as the gateway does, so a stale or broken camera gives no belief."""

    def __init__(self, shell: Shell, config: Config) -> None:
        terms = Terms.from_config(config)
        if terms.gate is None or any(terms.robot.sizes.get(view) != sight.SIZE for view in sight.VIEWS):
            raise Refusal(
                f"The belief node needs a gate file, and the cameras {', '.join(sight.VIEWS)} at {sight.SIZE}."
            )
        self._certifier = certifier_of(terms.gate)
        self._sender, self._max_age = Sender(self._certifier.model), terms.robot.max_age
        self._stamper = terms.robot.stamper()
        self.sensors = Sensors(shell.node, config, Intake(config, self._stamper), lambda call: call())

    def estimate(self, now: float) -> Estimate:
        channels, joints, _ = self._stamper.stamp(now)

        def picture(name: str) -> Pixels:
            if fault := channel_fault(name, channels[name], self._max_age[name]):
                raise Refusal(fault.detail)
            return self._stamper.frames()[name]

        if fault := channel_fault(JOINTS, channels[JOINTS], self._max_age[JOINTS]):
            return Estimate(problem=fault.detail)
        return self._sender.estimate(now, self._certifier.radians(np.array(joints)), picture)


def run(shell: Shell, config: Config, part: int = 0) -> None:
    node, channel = BeliefNode(shell, config), list(config.estimates.values())[part]
    publisher, due = EstimatePublisher(shell.node, channel.topic), time.monotonic()
    for _ in shell.running():
        shell.spin(due - time.monotonic())
        if (now := time.monotonic()) >= due:
            due, began = max(due + 1 / channel.rate, now), time.time()
            publisher.publish(node.estimate(now), began)
            node.sensors.match()


if __name__ == "__main__":
    main("belief", run)
