"""Subscriptions to joint and camera topics, whatever quality of service their publishers offer."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import UInt8MultiArray

from contract_gateway.config import Config
from contract_gateway.contract.intake import Intake
from contract_gateway.nodes.shell import NO_EVENTS


class Sensors:
    """Hands each message, with its time of arrival, to `deliver` as a call that is ready to be made on `intake`."""

    def __init__(
        self, node: Node, config: Config, intake: Intake, deliver: Callable[[Callable[[], None]], None]
    ) -> None:
        self._node, self._deliver = node, deliver
        self._subscriptions: dict[str, Any] = {}
        self.kinds = {arm.states: JointState for arm in config.arms}
        self.kinds |= {c.topic: CompressedImage if c.compressed else Image for c in config.cameras.values()}
        self.kinds |= {estimator.topic: UInt8MultiArray for estimator in config.estimates.values()}
        self._intake = intake
        self.match()

    def match(self) -> None:
        """Best effort loses most large frames from a reliable publisher, and reliable gets none from the other kind."""
        for topic, kind in self.kinds.items():
            offers = [info.qos_profile.reliability for info in self._node.get_publishers_info_by_topic(topic)]
            lossy = ReliabilityPolicy.BEST_EFFORT in offers
            wanted = ReliabilityPolicy.BEST_EFFORT if lossy else ReliabilityPolicy.RELIABLE
            current = self._subscriptions.get(topic)
            if current and (not offers or current.qos_profile.reliability == wanted):
                continue
            if current:
                self._node.destroy_subscription(current)
            # Only the newest picture matters, but joints may be split over several messages.
            qos = QoSProfile(depth=8 if kind is JointState else 1, reliability=wanted)
            take = partial(self._take, topic)
            self._subscriptions[topic] = self._node.create_subscription(
                kind, topic, take, qos, event_callbacks=NO_EVENTS
            )

    def _take(self, topic: str, message: Any) -> None:
        self._deliver(partial(self._intake.take, topic, message, time.monotonic(), time.time()))
