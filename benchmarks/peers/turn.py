"""What the peers' scripts share. They run in the peer's environment, which has numpy and nothing of ours."""

import multiprocessing
import socket
import sys
import time
from collections.abc import Callable

import numpy as np

CHUNK = np.zeros((50, 6), np.float32)
STATE = np.full(6, 0.1, np.float32)
PICTURES = np.random.default_rng(0).integers(0, 256, (8, 480, 640, 3), np.uint8)


def frames(turn: int) -> dict[str, np.ndarray]:
    """Fresh copies, as from a camera."""
    return {camera: PICTURES[(turn + n) % len(PICTURES)].copy() for n, camera in enumerate(("top", "wrist"))}


def take_turns(work: Callable[[int, dict[str, np.ndarray]], object]) -> None:
    """For each line that comes in, print the seconds that the work took."""
    for turn, _ in enumerate(sys.stdin):
        given = frames(turn)
        start = time.perf_counter()
        work(turn, given)
        print(time.perf_counter() - start, flush=True)


def start_server(serve: Callable[[int], None], port: int) -> None:
    """In a process of its own. Returns once it listens."""
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(port,), daemon=True)
    server.start()
    while server.is_alive():
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    sys.exit("the server has ended")
