"""Where things live on this machine, and how our processes behave on it."""

import ctypes
import os
import signal
import stat
import tempfile
import threading
from pathlib import Path

from safety_gate.errors import Refusal

SUPERVISED = "CONTRACT_GATEWAY_SUPERVISED"  # set for a process that must not outlive whoever started it
_PR_SET_PDEATHSIG = 1


def domain() -> str:
    """Topics are per ROS domain, so the link and the latch are too."""
    return os.environ.get("ROS_DOMAIN_ID") or "0"


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "contract_gateway"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "contract_gateway"


def runtime_folder() -> Path:
    """A folder that only this user can enter."""
    folder = Path(tempfile.gettempdir()) / f"contract_gateway-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise Refusal(f"{folder} must be a folder that only you can enter. Remove it.")
    return folder


def die_with_parent(number: signal.Signals) -> None:
    """Have the kernel send this process a signal when its parent ends, however it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def stop_flag() -> threading.Event:
    """Set by SIGINT or SIGTERM, however often they come. A flag lets a loop finish its step before it ends."""
    flag = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # In a thread, since the main thread may hold the flag's own lock when the signal interrupts it.
        signal.signal(number, lambda *_: threading.Thread(target=flag.set).start())
    if os.environ.pop(SUPERVISED, None):
        die_with_parent(signal.SIGTERM)
    return flag
