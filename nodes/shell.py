"""What every node does alike: start up on this host only, spin until told to stop, and refuse without a traceback."""

import argparse
import array
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import rclpy
from builtin_interfaces.msg import Time
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import Image
from std_msgs.msg import UInt8MultiArray

from contract_gateway import host
from contract_gateway.config import CONFIGS, load_config
from contract_gateway.processes import REFUSED
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

PREFIX = "/contract_gateway"
# The last seconds stay with the publisher, so that a recorder that joins late or falls behind misses nothing.
KEPT = QoSProfile(depth=300, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# rclpy goes through every service and event handler, in Python, at each message. These only warn of a mismatch in QoS.
NO_EVENTS = SubscriptionEventCallbacks(use_default_callbacks=False)

Message = TypeVar("Message", bound=msgspec.Struct)


class Shell:
    """A running node. Its own loop calls `spin`, with timeouts on the steady clock that sim time cannot stop."""

    def __init__(self, node: Node, stop: threading.Event) -> None:
        self.node, self.stop, self.log = node, stop, node.get_logger()
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        self.background: threading.Thread | None = None

    def spin(self, seconds: float) -> None:
        """Run at most one callback."""
        self.executor.spin_once(max(0.0, seconds))

    def spin_in_background(self) -> None:
        """For a node whose own loop blocks on something else."""

        def spin() -> None:
            while not self.stop.is_set():
                self.spin(0.25)

        self.background = threading.Thread(target=spin)
        self.background.start()

    def stamp(self, ago: float = 0.0) -> Time:
        """A header stamp on the wall clock."""
        sec, nanosec = divmod(time.time_ns() - round(ago * 1e9), 10**9)
        return Time(sec=sec, nanosec=nanosec)

    def running(self) -> Iterator[None]:
        gc.freeze()  # a full collection over everything imported would stall a tick for 100 ms
        while not self.stop.is_set():
            yield

    def publisher(self, topic: str) -> Callable[[msgspec.Struct], None]:
        """For one of our MessagePack topics."""
        events, encode = PublisherEventCallbacks(use_default_callbacks=False), msgspec.msgpack.Encoder().encode
        publisher = self.node.create_publisher(UInt8MultiArray, topic, KEPT, event_callbacks=events)
        return lambda message: publisher.publish(UInt8MultiArray(data=array.array("B", encode(message))))

    def subscribe(self, topic: str, kind: type[Message], take: Callable[[Message], None], qos: Any) -> None:
        decoder = msgspec.msgpack.Decoder(kind)

        def on_message(message: UInt8MultiArray) -> None:
            try:
                decoded = decoder.decode(message.data)
            except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
                self.log.error(f"ignoring a message on {topic}: {error}", throttle_duration_sec=5)
            else:
                take(decoded)

        self.node.create_subscription(UInt8MultiArray, topic, on_message, qos, event_callbacks=NO_EVENTS)


def image_message(frame: Pixels, stamp: Time) -> Image:
    height, width, _ = frame.shape
    message = Image(height=height, width=width, encoding="rgb8", step=3 * width, data=array.array("B", frame.tobytes()))
    message.header.stamp = stamp
    return message


def stay_on_host() -> None:
    """Call before rclpy starts. A Fast DDS profile that the user has set is left as it is."""
    profiles = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")  # Kilted's name, and Jazzy's
    if "fastrtps" not in os.environ.get("RMW_IMPLEMENTATION", "fastrtps"):
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    elif not any(name in os.environ for name in profiles):
        os.environ.update(dict.fromkeys(profiles, str(CONFIGS / "fastdds_host_only.xml")))
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SYSTEM_DEFAULT"  # LOCALHOST would open every interface


@contextmanager
def shell(name: str, stop: threading.Event, host_only: bool = True) -> Iterator[Shell]:
    if host_only:
        stay_on_host()
    # rclpy's own signal handlers would shut the context down under a running callback.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = Node(
        name, namespace=PREFIX, start_parameter_services=False, automatically_declare_parameters_from_overrides=True
    )
    running = Shell(node, stop)
    try:
        if given := set(node.get_parameters_by_prefix("")) - {"use_sim_time", "start_type_description_service"}:
            raise Refusal(f"The {name} node takes no ROS parameters ({', '.join(given)}); it reads its config file.")
        yield running
    finally:
        if running.background:
            stop.set()
            running.background.join()
        node.destroy_node()
        rclpy.shutdown()


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(REFUSED)
    except KeyboardInterrupt:
        sys.exit(130)


def main(name: str, run: Callable[..., None]) -> None:
    """`run` takes the shell, the config and, for a node that runs once per arm or camera, which one it is."""
    stop = host.stop_flag()
    logging.basicConfig(format=f"[%(levelname)s] [{name}]: %(message)s")
    logging.getLogger("contract_gateway").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(name)
    parser.add_argument("config")
    parser.add_argument("--policy")
    parser.add_argument("--gate")
    parser.add_argument("--teleoperation", action="store_true")
    parser.add_argument("--part", type=int, help="which of the config's arms or cameras, from 0")
    given = parser.parse_args(remove_ros_args()[1:])
    with refusals():
        config = load_config(given.config, given.policy, given.gate, given.teleoperation)
        parts = () if given.part is None else (given.part,)
        with shell("_".join(map(str, (name, *parts))), stop, config.dds == "host") as running:
            run(running, config, *parts)
