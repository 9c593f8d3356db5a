"""Observation to action over the link, beside a bare ZeroMQ echo of the same two 640x480 frames.

Each is timed on the robot's side, from having the observation to having the reply, with a consumer in another
process that answers at once. They take turns, so that they meet the same machine.
"""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
import peers
import zmq
from peers import turn
from peers.turn import CHUNK

from contract_gateway.config import Arm, Camera, Config, Joint, Link
from contract_gateway.contract.declaration import Declaration
from contract_gateway.contract.messages import Proposal
from contract_gateway.gateway import Gateway
from contract_gateway.link import client as link_client
from contract_gateway.link import security
from contract_gateway.link.server import LinkServer
from contract_gateway.robot import Robot
from contract_gateway.terms import Terms

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
CAMERAS = ("top", "wrist")
WARM_UP = 20
Frames = dict[str, np.ndarray]
Exchange = Callable[[Frames], float]  # seconds for one observation and its action


def robot() -> Robot:
    arm = Arm(joints={name: Joint(range=(-2, 2)) for name in JOINTS})
    cameras = {name: Camera(topic=f"/{name}") for name in CAMERAS}
    return Robot.from_config(Config(mode="teleoperation", arms=(arm,), cameras=cameras))


@contextmanager
def child(target: Callable[..., None], *arguments: object) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _consume(link: Link) -> None:
    link_client.TIMEOUT = 120.0  # no tick comes while the others start up
    with link_client.LinkClient(link) as client:
        client.hello(Declaration("echo", "teleoperation", robot().schema))
        tick = -1
        while True:
            (observed,) = client.observe(CAMERAS, after=tick)
            tick = observed.contract.tick
            client.propose(tick, CHUNK)


@contextmanager
def ours(endpoint: str, keys: Path | None = None, stamping: bool = True) -> Iterator[Exchange]:
    """With `stamping`, the time includes the checks of the joints and pictures, and making the thumbnails."""
    gateway, proposals = Gateway(Terms(robot())), list[Proposal]()
    near, far = (Link(endpoint=endpoint, keys=keys and keys / side) for side in (security.ROBOT, security.CLIENT))
    server = LinkServer(gateway, near, proposals.append)

    def serve(until: Callable[[], object]) -> None:
        while not until():
            if not server.socket.poll(60_000):
                raise RuntimeError("the consumer does not answer")
            server.serve()

    def exchange(frames: Frames) -> float:
        serve(lambda: gateway.session)
        server.serve()
        proposals.clear()
        start = time.perf_counter()
        gateway.stamper.joints(time.monotonic(), dict.fromkeys(JOINTS, 0.1))
        for name, frame in frames.items():
            gateway.stamper.picture(name, time.monotonic(), frame)
        start = start if stamping else time.perf_counter()
        server.before_tick()
        gateway.tick(time.monotonic())
        server.after_tick()
        serve(lambda: proposals)
        return time.perf_counter() - start

    with closing(server), child(_consume, far):
        yield exchange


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
    cv2.setNumThreads(1)  # as in the nodes
    seconds: dict[str, list[float]] = {name: [] for name in exchanges}
    for request in range(WARM_UP + requests):
        for name, exchange in exchanges.items():
            seconds[name].append(exchange(turn.frames(request)))
            time.sleep(1 / 30 / len(exchanges))
    return {name: percentiles(times[WARM_UP:]) for name, times in seconds.items()}


def ratios(name: str, over: dict[str, float], under: dict[str, float]) -> dict[str, float]:
    """Of two results of `percentiles`."""
    return {name + end: round(over[key] / under[key], 2) for end, key in (("", "median_ms"), ("_p99", "p99_ms"))}


def measure(requests: int = 400, rivals: tuple[str, ...] = ()) -> dict[str, object]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        runners = {
            "link": ours(f"ipc://{folder}/link"),
            "link_without_stamping": ours(f"ipc://{folder}/plain", stamping=False),
            "bare": bare(folder),
        }
        if rivals:  # they use TCP, where our link is always encrypted
            security.make_keys(Path(folder))
            runners["link_encrypted_tcp"] = ours(f"tcp://127.0.0.1:{peers.free_port()}", Path(folder))
            runners |= {name: peers.turns(f"{name}_link", peers.free_port()) for name in rivals}
        found = race({name: stack.enter_context(runner) for name, runner in runners.items()}, requests)
    result = found | ratios("link_over_bare", found["link"], found["bare"])
    result |= ratios("link_without_stamping_over_bare", found["link_without_stamping"], found["bare"])
    for name in rivals:
        result |= ratios(f"link_vs_{name}", found[name], found["link"])
    return result


if __name__ == "__main__":
    print(json.dumps(measure()))
