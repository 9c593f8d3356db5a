"""Real nodes in real processes, each test in a ROS domain and state folder of its own."""

import fcntl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def own_domain(monkeypatch, tmp_path):
    """Claims a domain that no other test on this machine is using."""
    for domain in range(10, 60):
        with Path(tempfile.gettempdir(), f"contract_gateway-test-domain-{domain}").open("w") as claim:
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
            monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
            yield domain
            return
    raise RuntimeError("no free ROS domain")


@contextmanager
def ros_node(name="test"):
    """A host-only node in the test's own process. Needs the `domain` fixture."""
    from contract_gateway.nodes.shell import shell

    with shell(name, threading.Event()) as running:
        yield running


def cli(*arguments, timeout=120, **options):
    command = [sys.executable, "-m", "contract_gateway", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    direct = [int(child) for task in tasks for child in (task / "children").read_text().split()]
    return direct + [grandchild for child in direct for grandchild in children(child)]
