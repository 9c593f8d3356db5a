"""The SO-101's driver node. It never turns the torque off, except for a release while the gate says parked."""

import math
import time
from contextlib import closing

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger

from contract_gateway.config import Config
from contract_gateway.contract.intake import BUS_FAULT, OVERLOAD
from contract_gateway.contract.messages import DECISION_TOPIC, Step
from contract_gateway.hardware.arm import Arm, Reading
from contract_gateway.hardware.calibration import read_calibration
from contract_gateway.nodes.shell import PREFIX, Shell, main
from contract_gateway.robot import Robot, sources
from safety_gate.causes import PARKINGS
from safety_gate.errors import Refusal
from safety_gate.layout import is_gripper

AT_REST = 8.0  # degrees from the rest pose: more than a loaded joint droops, and too little to fall


class ArmNode:
    def __init__(self, shell: Shell, config: Config, part: int) -> None:
        section, robot = config.arms[part], Robot.from_config(config)
        if not (section.port and section.calibration) or [c.type for c in section.commands] != ["forward"]:
            raise Refusal("Our arm driver needs `port`, `calibration` and one entry of type `forward` in `commands`.")
        self._shell, self._period, self._topic = shell, 1 / section.rate, section.commands[0].topic
        self._patience = max(0.25, 3 / config.rate)  # seconds for which the gate's last word stands
        self.arm = Arm(section.port, read_calibration(section.calibration), self._patience)

        names, rest = sources(section), dict(zip(robot.schema.joints, robot.rest, strict=True))
        joints = [section.prefix + joint for joint in self.arm.joints]
        commanded = [section.prefix + joint for joint in section.commands[0].joints] or list(names)
        self._names = [names[joint] for joint in joints]
        self._columns = [commanded.index(joint) for joint in joints]
        self._rest = np.array([rest[joint] for joint in joints])
        self._parked_at = self._decided_at = -math.inf
        self._error = ""

        node = shell.node
        self._states = node.create_publisher(JointState, section.states, 1)
        node.create_subscription(Float64MultiArray, self._topic, self._on_command, 1)
        shell.subscribe(DECISION_TOPIC, Step, self._on_decision, 1)
        node.create_service(Trigger, f"{PREFIX}/arm_{part}/release", self._on_release)

    def run(self) -> None:
        due = time.monotonic()
        for _ in self._shell.running():
            self._shell.spin(due - time.monotonic())
            if (now := time.monotonic()) >= due:
                self._publish(self.arm.read(now), now)
                # Reading a dead bus takes longer than a period, and the callbacks still need their turn.
                due = max(due + self._period, time.monotonic() + self._period / 4)

    def _publish(self, reading: Reading, asked: float) -> None:
        positions = [math.nan] * len(self._names) if reading.positions is None else reading.positions.tolist()
        message = JointState(name=self._names, position=positions)
        message.header.stamp = self._shell.stamp(time.monotonic() - asked)
        if reading.error:
            message.header.frame_id = BUS_FAULT + reading.error
        elif reading.overloaded:
            strained = (self._names[self.arm.joints.index(joint)] for joint in reading.overloaded)
            message.header.frame_id = OVERLOAD + ",".join(strained)
        self._states.publish(message)
        if reading.error != self._error:
            self._error = reading.error
            self._shell.log.warning(reading.error or "the servos answer again.")

    def _on_command(self, message: Float64MultiArray) -> None:
        try:
            # The gate latches on a second publisher, but only we can keep that one's commands from the servos.
            if self._contested():
                raise Refusal(f"{self._topic} has more than one publisher. Stop all but the gate.")
            if time.monotonic() - self._decided_at > self._patience:
                raise Refusal(f"the gate is not running, so it is not the one that publishes on {self._topic}.")
            if len(message.data) != len(self._columns):
                raise Refusal(f"it has {len(message.data)} values. Send radians for {len(self._columns)} joints.")
            self.arm.command(np.take(message.data, self._columns), time.monotonic())
        except Refusal as refusal:
            self._shell.log.error(f"ignoring a command: {refusal}", throttle_duration_sec=5)

    def _contested(self) -> bool:
        """Nodes are counted by name, since a gate that was killed stays in the graph for 20 s after its restart."""
        node = self._shell.node
        publishers = node.get_publishers_info_by_topic(self._topic) if node.count_publishers(self._topic) > 1 else ()
        return len({(each.node_namespace, each.node_name) for each in publishers}) > 1

    def _on_decision(self, step: Step) -> None:
        decision = step.decision
        if not 0 <= time.monotonic() - decision.time <= self._patience:
            return  # a recording being played
        self._decided_at = decision.time
        self._parked_at = decision.time if decision.cause in PARKINGS else -math.inf
        if decision.outcome != "hold":  # a hold repeats an old command, which is no reason to turn the torque on
            self.arm.engage()

    def _on_release(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            self._check_parked()
            self.arm.release()
            response.success, response.message = True, "torque is off."
        except Refusal as refusal:
            response.message = str(refusal)
        return response

    def _check_parked(self) -> None:
        now = time.monotonic()
        if now - self._parked_at > self._patience:
            raise Refusal("The gate has not parked the arm, so its torque stays on. Run `contract-gateway release`.")
        reading = self.arm.read(now)
        if reading.positions is None:
            raise Refusal(reading.error)
        for joint, away in zip(self.arm.joints, np.degrees(abs(reading.positions - self._rest)), strict=True):
            if away > AT_REST and not is_gripper(joint):
                raise Refusal(
                    f"{joint} is {away:.0f} degrees from its rest pose (limit {AT_REST:.0f}), so the torque stays on. "
                    "Clear its way, or correct its `rest` in the config, and release again."
                )


def run(shell: Shell, config: Config, part: int = 0) -> None:
    node = ArmNode(shell, config, part)
    with closing(node.arm):
        node.run()


if __name__ == "__main__":
    main("arm", run)
