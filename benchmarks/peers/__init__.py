"""Other projects, each installed from PyPI in its own environment and driven by a script in this folder."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from contract_gateway import host
from contract_gateway.processes import OTHER_PYTHON

PEERS = {
    "lerobot_link": ("lerobot[remote]==0.7.1", "torch==2.15.0"),
    "openpi_link": ("openpi-client==0.1.2", "websockets==17.4", "typing-extensions"),
    "dam_gate": ("robot-dam==0.7.0", "torch==2.15.0"),
}
OFFLINE = ("HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", "no_proxy=*")


def command(peer: str, *arguments: object) -> list[str]:
    """The command line of the peer's script. The first call installs the peer."""
    folder = host.cache_folder() / "peers" / peer
    done, wanted = folder / "installed", " ".join(PEERS[peer])
    if not done.exists() or done.read_text() != wanted:
        uv = (*OTHER_PYTHON, Path(sys.executable).with_name("uv"), "--quiet")
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, *PEERS[peer]], check=True)
        done.write_text(wanted)
    script = Path(__file__).with_name(f"{peer}.py")
    return [*OTHER_PYTHON, "-u", "LD_LIBRARY_PATH", *OFFLINE, *map(str, (folder / "bin/python", script, *arguments))]


@contextmanager
def turns(peer: str, *arguments: object) -> Iterator[Callable[[object], float]]:
    """Each call has the peer take one turn, which it times itself."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command(peer, *arguments), text=True, start_new_session=True, **pipes) as process:

        def turn(_: object) -> float:
            print(file=process.stdin, flush=True)
            if not (seconds := process.stdout.readline()):
                raise RuntimeError(f"{peer} has ended")
            return float(seconds)

        try:
            yield turn
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its own server too


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
