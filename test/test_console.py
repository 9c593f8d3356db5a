import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import pytest
import zmq
from browsing import HOSTILE, chromium, tab
from live import cli

from contract_gateway.config import CONFIGS, Camera, Link, load_config
from contract_gateway.console.monitor import Monitor, address_file
from contract_gateway.console.server import ConsoleServer
from contract_gateway.contract.messages import Proposal
from contract_gateway.gateway import Gateway
from contract_gateway.link import protocol, security
from contract_gateway.link.client import LinkClient
from contract_gateway.link.security import local
from contract_gateway.link.server import LinkServer
from contract_gateway.processes import processes
from contract_gateway.supervisor import Supervisor
from contract_gateway.terms import Terms
from safety_gate.decision import Cause, Decision, Score

PATIENCE = 30_000  # ms
FAULT = Cause("view", "sensor", "unsafe", HOSTILE[0], HOSTILE[1])
SCORES = Score(HOSTILE[2], 2.0, HOSTILE[1]), Score("effect", np.inf, failure="missed its deadline")


class Robot:
    """A real gateway and link with hostile camera names. The test says what its gate decides, if anything."""

    def __init__(self, link):
        cameras = {name: Camera(topic="/camera", size=(64, 48)) for name in HOSTILE}
        config = msgspec.structs.replace(load_config(CONFIGS / "sim.yaml"), mode="teleoperation", cameras=cameras)
        self.gateway = Gateway(Terms.from_config(config))
        self.link = LinkServer(self.gateway, link, lambda proposal: None)
        self.decision = Decision(0, "hold", None, FAULT, {}, None, None, SCORES, 1.0, shadow=True, latched=True)
        self.serving, self.stop = True, threading.Event()

    def run(self):
        gateway, now = self.gateway, 0.0
        while not self.stop.wait(0.01):
            now += 1 / 30
            gateway.stamper.joints(now, dict.fromkeys(gateway.terms.robot.ranges, 0.1))
            for name in HOSTILE[:-1]:
                gateway.stamper.picture(name, now, np.full((48, 64, 3), 90, np.uint8))
            gateway.tick(now)
            if self.decision:
                gateway.decision = msgspec.structs.replace(self.decision, time=now)
            if self.serving and now > 0.05:
                self.link.serve()


@contextmanager
def running(link):
    robot = Robot(link)
    thread = threading.Thread(target=robot.run)
    thread.start()
    with closing(robot.link):
        try:
            yield robot
        finally:
            robot.stop.set()
            thread.join()


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def robot(domain):
    with running(Link()) as started:
        yield started


@pytest.fixture
def pressed():
    return []


@pytest.fixture
def console(robot, pressed):
    def obey(order):
        pressed.append(order)
        return order == "stop", HOSTILE[0]

    with closing(Monitor(Link())) as monitor, serving(ConsoleServer(0, monitor, obey)) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with tab(browser) as opened:
        yield opened


def shows(page, selector, text):
    page.locator(selector, has_text=text).wait_for(timeout=PATIENCE)


def press(page, button):
    """On a loaded machine a sensor may be stale just then, and the gate rightly refuses."""
    for _ in range(10):
        with page.expect_response(f"**/{button}") as reply:
            page.click(f"#{button}")
        if reply.value.json()["done"]:
            return
    pytest.fail(reply.value.json()["words"])


def test_hostile_names_stay_text_in_the_browser(console, page, pressed):
    page.goto(console.address)
    shows(page, "#headline", "HOLD (latched) · SHADOW GATE")
    assert page.text_content("#detail") == HOSTILE[0]
    assert page.locator("#pictures figcaption").all_text_contents() == list(HOSTILE[:-1])
    page.wait_for_function("() => document.images[0].naturalWidth === 64")
    assert page.locator("#channels .bad td").all_text_contents()[:2] == [HOSTILE[-1], "never seen"]
    assert "2.00 of 1.00" in page.text_content("#scores .warn") and "no veto" in page.text_content("#scores .warn")
    assert "+inf" in page.text_content("#scores .bad")
    page.click("#reset")
    shows(page, "#answer", f"NOT DONE. {HOSTILE[0]}")
    assert pressed == ["reset"]
    assert page.locator("[href=x], [src=x]").count() == 0


def test_silence_never_looks_like_health(robot, console, page):
    moving = robot.decision = Decision(0, "execute", None, None, {}, scores=SCORES[:1], threshold=3.0)
    page.goto(console.address)
    shows(page, "#headline", "MOVING")
    robot.decision = None
    shows(page, "#headline", "GATE SILENT")
    assert page.locator("#scores").count() == 0
    robot.decision, robot.serving = moving, False
    shows(page, "#headline", "GATEWAY SILENT")
    assert page.locator("img, td").count() == 0
    robot.serving = True
    shows(page, "#headline", "MOVING")
    console.shutdown()  # its port stays open, as that of a hung process does
    shows(page, "#headline", "CONSOLE SILENT")
    assert page.locator("img, td").count() == 0
    assert page.is_enabled("#stop") and page.is_disabled("#reset")


def test_another_page_can_neither_press_nor_look(console, page, pressed):
    """Not even with the token."""

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{console.address}"></iframe><iframe name="sink"></iframe>'.encode())

    base = f"http://127.0.0.1:{console.server_port}"
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Site)) as site:
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.frames[1].locator("#stop").count() == 0
        read = page.evaluate(
            """async ([base, token]) => {
            const headers = { Authorization: `Bearer ${token}` };
            const form = document.createElement("form");
            Object.assign(form, { method: "POST", action: `${base}/reset`, target: "sink" });
            document.body.appendChild(form).submit();
            await new Promise((loaded) => (document.getElementsByName("sink")[0].onload = loaded));
            const tries = await Promise.allSettled([
                fetch(`${base}/reset`, { method: "POST", mode: "no-cors" }),
                fetch(`${base}/reset`, { method: "POST", headers }),
                fetch(`${base}/status`, { headers }),
            ]);
            return tries.map((each) => each.status);
        }""",
            [base, console.token],
        )
        assert read == ["rejected"] * 3
    assert page.goto(console.address.replace("127.0.0.1", "other.test")).status == 403
    page.goto(base)
    shows(page, "#headline", "WRONG ADDRESS")
    page.click("#stop")
    shows(page, "#answer", "NOT DONE")
    assert pressed == []


@pytest.mark.parametrize(
    ("method", "path", "headers", "expected"),
    [
        ("POST", "/stop", {}, 200),
        ("GET", "/status", {"Host": "localhost:9000"}, 200),
        ("POST", "/reset", {"Authorization": ""}, 403),
        ("GET", "/status", {"Authorization": "Bearer \xe9"}, 403),
        ("POST", "/reset", {"Origin": "null"}, 403),
        ("POST", "/reset", {"Origin": "http://127.0.0.1:1"}, 403),
        ("GET", "/status", {"Host": "127.0.0.1.other.test"}, 403),
        ("GET", "/reset", {}, 404),
        ("POST", "/park", {}, 404),
        ("GET", "/../config.py", {}, 404),
    ],
)
def test_only_the_holder_of_the_address_is_served(console, pressed, method, path, headers, expected):
    assert console.server_address[0] == "127.0.0.1"
    with closing(HTTPConnection(*console.server_address)) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {console.token}"} | headers)
        assert connection.getresponse().status == expected
    assert pressed == ["stop"] * (path == "/stop")


def test_status_in_a_terminal(robot):
    shown = cli("status", env=os.environ | {"COLUMNS": "200"})
    assert shown.returncode == 0
    assert f"HOLD (latched)  {HOSTILE[0]}" in shown.stdout and "Shadow gate" in shown.stdout
    assert "[red]\\x1b[2J" in shown.stdout and "\x1b" not in shown.stdout
    robot.serving = False
    silent = cli("status", "--json")
    assert (silent.returncode, json.loads(silent.stdout)["state"]) == (1, "gateway_quiet")


def test_watching_shows_a_proposals_figures_until_interrupted(robot, monkeypatch):
    proposal = Proposal("", 1, 0, 0.0, (0, 6), b"", figures={"progress": 0.25})
    monkeypatch.setattr(robot.gateway, "propose", lambda *_: proposal)
    command = [sys.executable, "-m", "contract_gateway", "status", "--watch", "--json"]
    with LinkClient() as guide, subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        guide.propose(0, [])
        tables = (json.loads(line)["tables"] for line in itertools.islice(watcher.stdout, 100))
        figures = next((each["figures"] for each in tables if "figures" in each), None)
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(30) == 0
    assert (figures[0]["name"], figures[0]["value"]) == ("progress", 0.25)


def test_a_link_with_keys_is_open_to_this_user_alone(domain, tmp_path):
    security.make_keys(tmp_path)
    link = Link(endpoint="tcp://127.0.0.1:*", keys=tmp_path / security.ROBOT)
    with running(link) as robot, closing(Monitor(local(link))) as monitor, zmq.Context() as context:
        assert monitor.look()[0].cause == FAULT
        with context.socket(zmq.DEALER) as keyless:
            keyless.linger = 0
            keyless.connect(robot.link.socket.last_endpoint.decode())
            keyless.send(protocol.encode(protocol.Describe()))
            assert not keyless.poll(300)


def test_the_buttons_work_a_live_robot_though_the_port_is_taken(domain, starter, page, tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = tmp_path / "robot.yaml"
        config.write_text((CONFIGS / "sim.yaml").read_text() + f"console: {{port: {taken.getsockname()[1]}}}\n")
        address_file().unlink(missing_ok=True)
        with Supervisor(each for each in processes(config) if each.name != "policy") as run:
            give_up = time.monotonic() + PATIENCE / 1e3
            while not (address := json.loads(cli("status", "--json").stdout)["console"]):
                assert time.monotonic() < give_up
            assert address in capfd.readouterr().err
            page.goto(address)
            shows(page, "#detail", "no consumer is connected")
            press(page, "stop")
            shows(page, "#detail", "stopped by the operator")
            assert page.locator("#pictures img").count() == 2
            press(page, "reset")
            shows(page, "#detail", "no consumer is connected")
            press(page, "recover")
            run.running["gate"].send_signal(signal.SIGSTOP)
            shows(page, "#headline", "GATE SILENT")
            run.running["gate"].send_signal(signal.SIGCONT)
            assert run.poll() is None
        assert not address_file().exists()
