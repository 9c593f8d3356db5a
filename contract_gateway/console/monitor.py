"""Looks at a running robot over the link. It takes no session, and does nothing between looks."""

import threading
from pathlib import Path

from contract_gateway import host
from contract_gateway.config import Link
from contract_gateway.console.status import Status, status_of, unreachable
from contract_gateway.link.client import LinkClient, LinkDown
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels


def address_file() -> Path:
    """Where a running console leaves its address, for this user alone."""
    return host.runtime_folder() / f"console-{host.domain()}"


class Monitor:
    def __init__(self, link: Link) -> None:
        self._link, self._lock = link, threading.Lock()
        self._client = LinkClient(link)

    def look(self, cameras: bool = False) -> tuple[Status, dict[str, Pixels]]:
        """The state now and, if asked for, the frame of each camera that has one."""
        with self._lock:
            try:
                robot = self._client.describe()  # each time, since the gateway may have restarted
                tick = self._client.observe(tuple(robot.schema.cameras) if cameras else ())[-1]
            except (LinkDown, Refusal) as error:
                self._client.close()  # a late reply must not pass for the answer to the next look
                self._client = LinkClient(self._link)
                return unreachable(str(error)), {}
            return status_of(robot, tick.contract, self._client.decision, self._client.figures), tick.frames

    def close(self) -> None:
        with self._lock:
            self._client.close()
