"""The flight recorder: it only listens, in a process of its own, so its disk cannot hold up the arm."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from msgspec.structs import replace
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import UInt8MultiArray

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC
from contract_gateway.nodes.commands import MESSAGES
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import KEPT, Shell, main
from contract_gateway.recordings.flight import LAST_RUN, FlightWriter, mark_last_run, new_run
from contract_gateway.terms import Terms

REPORT_EVERY = 0.5  # seconds
LINGER = 0.3  # seconds after the signal to stop, for the gate's last decisions
ANY_PUBLISHER = QoSProfile(depth=KEPT.depth, reliability=ReliabilityPolicy.BEST_EFFORT)  # a rival's commands too


class RecorderNode:
    def __init__(self, shell: Shell, config: Config) -> None:
        terms = Terms.from_config(config)
        self._shell, self._lost = shell, 0
        self.writer = FlightWriter(new_run(config), config, terms)
        mark_last_run(self.writer.bag.folder)
        self._diagnostics = shell.node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        for topic in (CONTRACT_TOPIC, PROPOSAL_TOPIC, DECISION_TOPIC):
            self._record(topic, UInt8MultiArray, KEPT)
        for command in (command for arm in config.arms for command in arm.commands):
            if command.type in MESSAGES:  # an action's goals are on no topic; the decision has them
                self._record(command.topic, MESSAGES[command.type], ANY_PUBLISHER)
        cameras = replace(config, arms=(), estimates={}, cameras=config.cameras if config.recorder.frames else {})
        self._stamper = terms.robot.stamper()
        self._sensors = Sensors(shell.node, cameras, Intake(cameras, self._stamper), self._on_picture)
        shell.log.info(
            f"recording to {self.writer.bag.folder} (the oldest go beyond {config.recorder.budget_gb:g} GB). "
            f"`contract-gateway replay {LAST_RUN}` explains it."
        )

    def run(self) -> None:
        while not self._shell.stop.is_set():
            self._listen(REPORT_EVERY)
            self._sensors.match()
            self._report()
        self._listen(LINGER)

    def losses(self) -> str:
        bag, missed = self.writer.bag, self.writer.missed
        refused = f"{bag.lost} messages were not recorded ({bag.error}). Make room on the disk." if bag.error else ""
        late = f"{missed} decisions were missed. The disk or the CPU is too slow." if missed else ""
        return f"{refused} {late}".strip()

    def _listen(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._shell.spin(left)

    def _record(self, topic: str, kind: Any, qos: QoSProfile) -> None:
        name = f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
        self._shell.node.create_subscription(kind, topic, partial(self._write, topic, name), qos, raw=True)

    def _write(self, topic: str, kind: str, raw: bytes) -> None:
        self.writer.write(topic, kind, time.monotonic(), raw)

    def _on_picture(self, take: Callable[[], None]) -> None:
        now, before = time.monotonic(), self._stamper.frames()
        take()
        for camera, frame in self._stamper.frames().items():
            if frame is not before.get(camera):
                self.writer.frame(camera, now, frame)

    def _report(self) -> None:
        losses, lost = self.losses(), self.writer.bag.lost + self.writer.missed
        if lost > self._lost:
            self._shell.log.error(losses, throttle_duration_sec=10)
        level = (
            DiagnosticStatus.ERROR if lost > self._lost else DiagnosticStatus.WARN if losses else DiagnosticStatus.OK
        )
        self._lost = lost
        words = losses or f"recording to {self.writer.bag.folder}"
        report = DiagnosticArray(
            status=[DiagnosticStatus(level=level, name="contract_gateway: recorder", message=words)]
        )
        report.header.stamp = self._shell.stamp()
        self._diagnostics.publish(report)


def run(shell: Shell, config: Config) -> None:
    node = RecorderNode(shell, config)
    with closing(node.writer):
        node.run()
    if losses := node.losses():
        shell.log.error(losses)


if __name__ == "__main__":
    main("recorder", run)
