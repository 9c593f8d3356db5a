"""Observation to action over the link, beside a bare ZeroMQ echo of the same two 640x480 frames.

Both are timed on the robot's side, from having the observation to having the reply, with a consumer in another
process that answers at once. The two take turns, so that they meet the same machine.
"""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import zmq

from contract_gateway.config import Arm, Camera, Config, Joint, Link
from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.messages import Proposal
from contract_gateway.gateway import Gateway
from contract_gateway.link.client import LinkClient
from contract_gateway.link.server import LinkServer
from contract_gateway.robot import Robot
from contract_gateway.terms import Terms

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
CAMERAS = ("top", "wrist")
CHUNK = np.zeros((50, 6), np.float32)
WARM_UP = 20
Frames = dict[str, np.ndarray]
Exchange = Callable[[Frames], float]  # seconds for one observation and its action


def robot() -> Robot:
    arm = Arm(joints={name: Joint(range=(-2, 2)) for name in JOINTS})
    cameras = {name: Camera(topic=f"/{name}") for name in CAMERAS}
    return Robot.from_config(Config(mode="teleoperation", arms=(arm,), cameras=cameras))


@contextmanager
def child(target: Callable[[str], None], address: str) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=target, args=(address,))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _consume(endpoint: str) -> None:
    with LinkClient(Link(endpoint=endpoint)) as client:
        client.hello(Declaration("echo", "teleoperation", robot().schema))
        tick = -1
        while True:
            (observed,) = client.observe(CAMERAS, after=tick)
            tick = observed.contract.tick
            client.propose(tick, CHUNK)


@contextmanager
def ours(folder: str) -> Iterator[Exchange]:
    gateway, proposals, endpoint = Gateway(Terms(robot())), list[Proposal](), f"ipc://{folder}/link"
    server = LinkServer(gateway, Link(endpoint=endpoint), proposals.append)

    def serve(until: Callable[[], object]) -> None:
        while not until():
            server.socket.poll(1000)
            server.serve()

    def exchange(frames: Frames) -> float:
        serve(lambda: gateway.session)
        server.serve()
        gateway.stamper.joints(time.monotonic(), dict.fromkeys(JOINTS, 0.1))
        for name, frame in frames.items():
            gateway.stamper.picture(name, time.monotonic(), frame)
        proposals.clear()
        start = time.perf_counter()
        server.before_tick()
        gateway.tick(time.monotonic())
        server.after_tick()
        serve(lambda: proposals)
        return time.perf_counter() - start

    with child(_consume, endpoint):
        yield exchange
    server.close()


def _echo(endpoint: str) -> None:
    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(endpoint)
    while True:
        socket.recv_multipart(copy=False)
        socket.send(CHUNK)


@contextmanager
def bare(folder: str) -> Iterator[Exchange]:
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket, child(_echo, f"ipc://{folder}/bare"):
        socket.bind(f"ipc://{folder}/bare")

        def exchange(frames: Frames) -> float:
            start = time.perf_counter()
            socket.send_multipart([bytes(48), *frames.values()], copy=False)
            socket.recv()
            return time.perf_counter() - start

        yield exchange


def percentiles(seconds: list[float]) -> dict[str, float]:
    median, p99 = np.percentile(seconds, (50, 99)) * 1e3
    return {"median_ms": round(median, 3), "p99_ms": round(p99, 3)}


def race(exchanges: dict[str, Exchange], requests: int = 400) -> dict[str, dict[str, float]]:
    pictures = np.random.default_rng(0).integers(0, 256, (8, 480, 640, 3), np.uint8)
    seconds: dict[str, list[float]] = {name: [] for name in exchanges}
    for request in range(WARM_UP + requests):
        for name, exchange in exchanges.items():
            frames = {camera: pictures[(request + n) % 8].copy() for n, camera in enumerate(CAMERAS)}
            seconds[name].append(exchange(frames))
            time.sleep(1 / 30 / len(exchanges))
    return {name: percentiles(times[WARM_UP:]) for name, times in seconds.items()}


def measure() -> dict[str, object]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        found = race({"link": stack.enter_context(ours(folder)), "bare": stack.enter_context(bare(folder))})
    return {**found, "link_over_bare": round(found["link"]["median_ms"] / found["bare"]["median_ms"], 2)}


if __name__ == "__main__":
    print(json.dumps(measure()))
