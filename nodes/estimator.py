"""Publishing an estimated channel from a user's own node."""

import array
import time

import msgspec
from rclpy.node import Node
from std_msgs.msg import UInt8MultiArray

from contract_gateway.contract.messages import Estimated
from safety_gate.estimate import Estimate


class EstimatePublisher:
    def __init__(self, node: Node, topic: str) -> None:
        self._publisher = node.create_publisher(UInt8MultiArray, topic, 1)

    def publish(self, estimate: Estimate, stamp: float | None = None) -> None:
        """`stamp` is the wall-clock time at which the evidence was captured, so that computing counts as age."""
        data = msgspec.msgpack.encode(Estimated(time.time() if stamp is None else stamp, estimate))
        self._publisher.publish(UInt8MultiArray(data=array.array("B", data)))
