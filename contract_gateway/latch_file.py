"""Keeps the gate's latch across restarts."""

import logging
import os

import msgspec

from contract_gateway import host
from safety_gate.decision import Cause

log = logging.getLogger(__name__)


class LatchFile:
    """The simulator has a file of its own, so that a reset there never frees a real arm."""

    def __init__(self, simulated: bool) -> None:
        self._path = host.state_folder() / f"latch-{'sim' if simulated else 'robot'}-{host.domain()}"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.cause: Cause | None = None
        if self._path.exists():
            try:
                self.cause = msgspec.msgpack.decode(self._path.read_bytes(), type=Cause)
            except (OSError, msgspec.MsgspecError):  # that the file exists is the latch; its content is only the reason
                self.cause = Cause("latched", "gate", "unknown", "latched before the last restart. Reset to go on.")

    def store(self, cause: Cause | None) -> None:
        if cause == self.cause:
            return
        self.cause = cause
        try:
            if cause is None:
                self._path.unlink(missing_ok=True)
                return
            with self._path.open("wb") as file:
                file.write(msgspec.msgpack.encode(cause))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:  # the gate must go on holding the arm
            log.error("cannot keep the latch in %s: %s", self._path, error)
