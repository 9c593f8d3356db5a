"""A policy on another host, over a bad network. The hosts are two namespaces, joined only to each other."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import zmq
import zmq.auth
from live import cli

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

from running import running

from contract_gateway.link import protocol

TOOLS = ("ip", "nft", "vde_switch", "wirefilter")
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, TOOLS)),
    reason="needs root, and Debian's iproute2, nftables, vde-switch and vde-wirefilter",
)

ROBOT, REMOTE = (f"contract-gateway-{os.getpid()}-{side}" for side in ("robot", "remote"))
ENDPOINT = "tcp://192.0.2.1:5599"


def on(host, line, **options):
    return subprocess.run(["ip", "netns", "exec", host, *line.split()], check=True, text=True, **options)


@contextmanager
def started(host, *command, **options):
    with subprocess.Popen(["ip", "netns", "exec", host, *map(str, command)], stdin=subprocess.PIPE, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def inside(host):
    """Moves this thread, and so whatever it starts, to that host."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", host).open() as away:
        assert setns(away.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(home.fileno(), 0) == 0


def lose(percent):
    """Of the IP packets, each way."""
    rule = f"iifname != lo numgen random mod 100 <= {percent - 1} drop"
    for host in (ROBOT, REMOTE):
        chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
        on(host, "nft -f -", input=f"table ip bad\ndelete table ip bad\ntable ip bad {{ {chain}; }}\n")


def wait_for(condition):
    give_up = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.02)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """50 ms each way, 10 ms of jitter and 5% loss. The wire is in userspace, for kernels without netem."""
    hub = tmp_path_factory.mktemp("wire") / "hub"
    with ExitStack() as stack:
        for host in (ROBOT, REMOTE):
            if subprocess.run(["ip", "netns", "add", host], check=False).returncode:
                pytest.skip("this machine does not allow network namespaces")
            stack.callback(subprocess.run, ["ip", "netns", "delete", host], check=True)
            on(host, "ip link set lo up")
        for tap in ("near", "far"):
            on(ROBOT, f"ip tuntap add {tap} mode tap")
            on(ROBOT, f"ip link set {tap} up")
        quiet = {"stdout": subprocess.DEVNULL}
        stack.enter_context(started(ROBOT, "vde_switch", "--hub", "--tap", "near", "--sock", hub, **quiet))
        wait_for((hub / "ctl").exists)
        stack.enter_context(started(ROBOT, "wirefilter", "-v", f"{hub}:tap://far", "-d", "50+10", **quiet))
        wait_for(lambda: "LOWER_UP" in on(ROBOT, "ip link show far", capture_output=True).stdout)
        on(ROBOT, f"ip link set far netns {REMOTE}")
        on(REMOTE, "ip link set far up")
        on(ROBOT, "ip address add 192.0.2.1/30 dev near")
        on(REMOTE, "ip address add 192.0.2.2/30 dev far")
        lose(5)
        yield


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    assert cli("keys", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def robot(network, keys, starter, tmp_path_factory):
    link = {"endpoint": ENDPOINT, "keys": str(keys / "robot")}
    with inside(ROBOT), running(tmp_path_factory.mktemp("remote"), gate=starter / "pick.gate", link=link) as robot:
        yield robot


def test_only_the_client_with_the_key_gets_an_answer(robot, keys):
    server = zmq.auth.load_certificate(keys / "client" / "robot.key")[0]
    pairs = {"no key": None, "another key": zmq.curve_keypair()}
    pairs["the key"] = zmq.auth.load_certificate(keys / "client" / "client.key_secret")
    with inside(REMOTE), zmq.Context() as context, ExitStack() as stack:
        sockets = {name: stack.enter_context(context.socket(zmq.DEALER)) for name in pairs}
        for name, socket in sockets.items():
            socket.linger = 0
            if pairs[name]:
                (socket.curve_publickey, socket.curve_secretkey), socket.curve_serverkey = pairs[name], server
            socket.connect(ENDPOINT)
            socket.send(protocol.encode(protocol.Describe()))
        robot.until(lambda: sockets["the key"].poll(0))
        sockets["the key"].recv()
        asked = time.monotonic()
        sockets["the key"].send(protocol.encode(protocol.Describe()))
        robot.until(lambda: sockets["the key"].poll(0))
        assert time.monotonic() - asked > 0.08  # the wire does delay
        robot.watcher.watch(0.5)
        assert not sockets["no key"].poll(0) and not sockets["another key"].poll(0)


def test_a_partition_holds_the_arm_and_the_task_goes_on_by_itself(robot, keys, starter):
    command = [sys.executable, "-m", "contract_gateway", "policy", starter / "demonstrations", "--connect", ENDPOINT]
    with started(REMOTE, *command, "--keys", keys / "client", "--jpeg", 90):
        robot.until(lambda: robot.bus.log, 60)
        robot.moves(15)
        robot.attended = False
        lose(100)
        robot.holds("no_session")
        robot.stays()
        lose(5)
        robot.moves(10)

        def done():
            with robot.bus.lock:
                return robot.bus.world.succeeded

        robot.until(lambda: done() or robot.decision.latched, 60)
        print(f"{'completed' if done() else robot.decision}; largest step {robot.largest_step():.1f} degrees")
        if not done():
            robot.stays()
    assert robot.largest_step() < 13 and not robot.torque_changes()
