"""What stands around the gateway and the gate in speed_live.py: swaying arms, 640x480 cameras, and two bare hops."""

import array
import threading
import time
from collections.abc import Callable
from itertools import count

import numpy as np
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Float64MultiArray, UInt8MultiArray

from contract_gateway.config import Config
from contract_gateway.contract.declaration import Declaration
from contract_gateway.nodes.shell import Shell, image_message, shell
from contract_gateway.policies.base import Observation, Policy
from contract_gateway.policies.consumer import consume
from contract_gateway.robot import Robot

PING, PONG = "/bare/ping", "/bare/pong"
DRIFT = 1.01  # of every sender against the tick, so that a run meets them in every phase


def sway(seconds: np.ndarray, joints: int) -> np.ndarray:
    """(T, J) degrees."""
    return 30 + 15 * np.sin(seconds[:, None] * (1 + np.arange(joints) / 10))


def pictures(camera: int) -> np.ndarray:
    """(8, 480, 640, 3): one scene, with noise."""
    random = np.random.default_rng(camera)
    scene = random.integers(0, 230, (6, 8, 3), np.uint8).repeat(80, axis=0).repeat(80, axis=1)
    return scene + random.integers(0, 25, (8, *scene.shape), np.uint8)


def _repeat(node: Shell, rate: float, work: Callable[[int], None]) -> None:
    due = time.monotonic()
    for turn in count():
        work(turn)
        due = max(due + 1 / rate / DRIFT, time.monotonic())
        while (left := due - time.monotonic()) > 0:
            node.spin(left)


def arms(config: Config) -> None:
    """Each is wherever it was last told to be."""
    with shell("arms", threading.Event()) as node:
        start = np.radians(np.full(6, 30.0)).tolist()
        states = {
            node.node.create_publisher(JointState, arm.states, 1): JointState(name=list(arm.joints), position=start)
            for arm in config.arms
        }
        for arm, state in zip(config.arms, states.values(), strict=True):
            node.node.create_subscription(
                Float64MultiArray, arm.commands[0].topic, lambda sent, to=state: setattr(to, "position", sent.data), 1
            )

        def publish(_: int) -> None:
            for publisher, state in states.items():
                state.header.stamp = node.stamp()
                publisher.publish(state)

        _repeat(node, config.arms[0].rate, publish)


def cameras(config: Config) -> None:
    with shell("cameras", threading.Event()) as node:
        films = {
            node.node.create_publisher(Image, camera.topic, 1): [image_message(f, node.stamp()) for f in pictures(n)]
            for n, camera in enumerate(config.cameras.values())
        }

        def publish(turn: int) -> None:
            for publisher, film in films.items():
                message = film[turn % len(film)]
                message.header.stamp = node.stamp()
                publisher.publish(message)

        _repeat(node, 30, publish)


class Swaying(Policy):
    """Is sent every camera, and answers with 0.8 s of targets."""

    def __init__(self, config: Config) -> None:
        self.declaration = Declaration("sway", "policy", Robot.from_config(config).schema)
        self._rate, self._first = config.rate, None

    def act(self, observation: Observation) -> np.ndarray:
        self._first = self._first or observation.contract.tick
        ticks = observation.contract.tick - self._first + np.arange(round(0.8 * self._rate))
        return sway(ticks / self._rate, len(observation.joints))


def policy(config: Config) -> None:
    consume(Swaying(config), config.link, threading.Event())


def ping() -> None:
    """Sends the time, in a message as large as a contract with two thumbnails."""
    with shell("ping", threading.Event()) as node:
        publisher = node.node.create_publisher(UInt8MultiArray, PING, 1)

        def publish(_: int) -> None:
            publisher.publish(UInt8MultiArray(data=array.array("B", np.full(1000, time.monotonic()).tobytes())))

        _repeat(node, 31, publish)


def relay() -> None:
    with shell("relay", threading.Event()) as node:
        publish = node.node.create_publisher(Float64MultiArray, PONG, 1).publish
        node.node.create_subscription(
            UInt8MultiArray,
            PING,
            lambda sent: publish(Float64MultiArray(data=np.frombuffer(sent.data)[:6].tolist())),
            1,
        )
        for _ in node.running():
            node.spin(1)
