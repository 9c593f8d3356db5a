"""Starts a list of processes, and leaves none of them behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from contract_gateway.processes import REFUSED, Process
from contract_gateway.progress import console

PATIENCE = 5.0  # seconds between asking a process to stop and killing it


class Supervisor:
    def __init__(self, processes: Iterable[Process]) -> None:
        self.processes = {process.name: process for process in processes}
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Supervisor":
        for name in self.processes:
            self.start(name)
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.running.values():
            child.send_signal(signal.SIGTERM)
        give_up = time.monotonic() + PATIENCE
        for child in self.running.values():
            try:
                child.wait(max(0.0, give_up - time.monotonic()))
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()

    def start(self, name: str) -> None:
        process = self.processes[name]
        self.running[name] = subprocess.Popen(
            process.command, env=os.environ | process.environment, stdin=subprocess.DEVNULL, stdout=sys.stderr
        )

    def poll(self) -> int | None:
        """The run's exit status, once a process has ended it."""
        for name, child in list(self.running.items()):
            if (status := child.poll()) is None:
                continue
            del self.running[name]
            if self.processes[name].ends_run(status):
                console.print(f"The {name} process ended with status {status}, so the run stops.")
                return status if status in (0, REFUSED) else 1
            console.print(f"The {name} process ended with status {status}. The others go on.")
        return None

    def wait(self, stop: threading.Event) -> int:
        while not stop.wait(0.1):
            if (status := self.poll()) is not None:
                return status
        return 0
