"""The link, over real ZeroMQ sockets."""

import math
import pickle
import resource
import threading
import time

import msgpack
import numpy as np
import pytest
import toy
import zmq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scene import NAMES

from contract_gateway.config import Link
from contract_gateway.contract.handshake import Busy
from contract_gateway.gateway import Gateway
from contract_gateway.link import client as clients
from contract_gateway.link import security
from contract_gateway.link.client import LinkClient, LinkDown
from contract_gateway.link.server import LinkServer
from contract_gateway.policies.base import Policy, PolicyUnavailable
from contract_gateway.policies.consumer import consume
from contract_gateway.runner import Runner
from safety_gate.errors import Refusal

POSE = toy.CENTRE.tolist()


class Robot(threading.Thread):
    """A gateway and its gate behind a real link. Its clock counts ticks, so that a busy machine changes nothing."""

    def __init__(self, terms, link):
        super().__init__()
        self.gateway, self.runner, self.link = Gateway(terms), Runner(terms, live=False), link
        self.proposals, self.decisions, self.stop = [], [], threading.Event()
        self.server = LinkServer(self.gateway, link, self.proposals.append)
        self.radians = dict(zip(NAMES, terms.robot.joint_map().to_radians(POSE).tolist(), strict=True))
        self.start()

    def run(self):
        while not self.stop.wait(0.01):
            self.server.serve()
            tick = len(self.decisions)
            self.gateway.stamper.joints(tick / 30, self.radians)
            self.gateway.stamper.picture("wrist", tick / 30, toy.picture(tick))
            self.server.before_tick()
            step = self.runner.step(tick / 30, self.gateway.tick(tick / 30), self.proposals)
            self.proposals.clear()
            self.server.after_tick()
            self.server.decided(step)
            self.decisions.append(step.decision)
        self.server.close()

    def close(self):
        self.stop.set()
        self.join()

    def shows(self, kind):
        return eventually(
            lambda: self.decisions and (self.decisions[-1].cause and self.decisions[-1].cause.kind) == kind
        )


def eventually(condition):
    give_up = time.monotonic() + 20
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(0.005)
    return True


@pytest.fixture
def robot(tmp_path, toy_gate, domain):
    robot = Robot(toy.terms(tmp_path, toy_gate), Link())
    yield robot
    robot.close()


def test_a_policy_that_is_too_slow_is_told_so(robot, monkeypatch, caplog):
    monkeypatch.setattr("contract_gateway.policies.consumer.MAX_LATENCY", 0.01)
    stop = threading.Event()

    class Slow(Policy):
        declaration = toy.declaration()

        def act(self, observation):
            time.sleep(0.02)
            stop.set()
            return [POSE]

    consume(Slow(), Link(), stop)
    assert "(limit 0.01 s) and is dropped" in caplog.text


@pytest.fixture
def client(robot):
    with LinkClient() as client:
        client.observe()  # so that tick 0 is from before the session
        client.hello(toy.declaration(history=3))
        client.observe(after=client.observe()[-1].contract.tick + 2)
        yield client


def decide(client, chunk):
    return client.decide(client.observe(after=client.observe()[-1].contract.tick)[-1].contract.tick, chunk)


def test_an_observation_is_whole_ticks_with_their_frames(client):
    ticks = client.observe(("wrist",), history=3)
    assert np.diff([tick.contract.tick for tick in ticks]).tolist() == [1, 1]
    for tick in ticks:
        assert np.array_equal(tick.frames["wrist"], toy.picture(tick.contract.tick))
        assert tick.contract.joints == pytest.approx(POSE)
    assert decide(client, np.float32([POSE])).command == pytest.approx(POSE)


def test_jpeg_frames_are_close_to_raw_ones(robot):
    with LinkClient(jpeg=95) as viewer:
        tick = viewer.observe(("wrist",))[-1]
    assert np.abs(tick.frames["wrist"].astype(int) - toy.picture(tick.contract.tick)).mean() < 3


def with_value(value):
    return [POSE, POSE, POSE, [*POSE[:5], value]]


BAD_CHUNKS = {
    **{f"width {width}": np.zeros((3, width)) for width in (4, 5, 7, 32)},
    **{repr(value): with_value(value) for value in (math.nan, math.inf, "20", True, None, 1j, 10**30)},
    "no rows": np.zeros((0, 6)),
    "too long": np.zeros((1001, 6)),
    "far too long": np.zeros((50000, 6)),
    "ragged": [POSE, POSE[:5]],
    "flat": POSE,
    "batched": [[POSE]],
    "objects": np.array(with_value(object()), object),
    "booleans": np.ones((3, 6), bool),
}


@pytest.mark.parametrize("name", BAD_CHUNKS)
def test_no_step_of_a_malformed_chunk_runs_and_the_session_goes_on(client, name):
    decision = decide(client, BAD_CHUNKS[name])
    assert (decision.outcome, decision.cause.kind, decision.command) == ("hold", "malformed", None)
    assert decide(client, [POSE]).outcome == "execute"


def test_proposals_need_a_live_session_and_a_recent_tick_of_it(robot, client):
    tick = client.observe()[-1].contract.tick
    with LinkClient() as other:
        with pytest.raises(Busy):
            other.hello(toy.declaration())
        for session in (None, client.session):  # knowing the session's id is not enough
            other.session = session
            with pytest.raises(Refusal, match="no live session"):
                other.decide(tick, [POSE])
    for wrong in (0, tick + 10**6):
        with pytest.raises(Refusal, match="late"):
            client.decide(wrong, [POSE])
    assert eventually(lambda: client.observe()[-1].contract.refused == 6)  # the other's goodbye counts too
    assert {decision.command for decision in robot.decisions} == {None}
    assert decide(client, [POSE]).outcome == "execute"


def test_a_flood_of_proposals_is_cut_to_a_few_a_tick(robot):
    robot.close()
    gateway = robot.gateway
    session, tick = gateway.open(toy.declaration()), gateway.tick(99.0).tick
    assert sum(gateway.propose(session.id, n, tick, msgpack.packb([POSE])) is not None for n in range(100)) == 4


class Bomb:
    def __reduce__(self):
        return (pytest.fail, ("it was unpickled",))


def raw_socket():
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.linger, socket.rcvtimeo = 0, 10000
    socket.connect(security.endpoint_of(Link()))
    return socket


def test_hostile_bytes_are_refused_and_the_session_is_undisturbed(robot, client):
    propose = {"type": "propose", "session": client.session.id, "number": 1, "tick": 0, "wait": True}
    hostile = [
        pickle.dumps(Bomb()),
        b"",
        b"\xdd\xff\xff\xff\xff",
        msgpack.packb(propose | {"actions": {"dtype": "O", "shape": [10**9, 6], "data": pickle.dumps(Bomb())}}),
        msgpack.packb(propose | {"actions": None})[:-1] + b"\xdd\xff\xff\xff\xff\x91",
        msgpack.packb(propose | {"actions": None})[:-1] + b"\x91" * 100000,
        msgpack.packb({"type": "observe", "history": 10**9}),
        msgpack.packb({"type": "hello", "declaration": {"name": 5}}),
    ]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with raw_socket() as socket:
        for message in hostile:
            socket.send(message)
            assert msgpack.unpackb(socket.recv())["type"] == "refused"
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            socket.send(np.zeros(1 << 30, np.uint8), copy=False)  # untouched pages take no memory
            assert monitor.poll(20000)
            socket.disable_monitor()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 << 10
    assert decide(client, [POSE]).outcome == "execute"


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=4)
    | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=6,
)
FIELDS = ["declaration", "after", "until", "cameras", "history", "jpeg", "session", "number", "tick", "actions", "wait"]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(["hello", "describe", "observe", "propose", "episode", "goodbye"]),
    fields=st.dictionaries(st.sampled_from(FIELDS), values, max_size=5),
    tail=st.binary(max_size=2),
)
def test_no_message_from_another_peer_ends_the_gateway_or_the_session(robot, client, kind, fields, tail):
    with raw_socket() as socket:
        socket.send(msgpack.packb({"type": kind} | fields) + tail)
        socket.send(msgpack.packb({"type": "describe"}))
        while msgpack.unpackb(socket.recv_multipart()[0])["type"] != "described":
            pass
    assert robot.gateway.session == client.session


def test_a_second_gateway_cannot_take_the_link_over(robot, client):
    with pytest.raises(Refusal, match="another gateway"):
        LinkServer(robot.gateway, Link(), print)
    assert client.describe().schema.joints == NAMES


def test_tcp_needs_keys_and_a_wrong_key_gets_nothing(tmp_path, toy_gate, monkeypatch):
    terms = toy.terms(tmp_path, toy_gate)
    with pytest.raises(Refusal, match="needs keys"):
        LinkServer(Gateway(terms), Link(endpoint="tcp://127.0.0.1:*"), print)
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    security.make_keys(ours), security.make_keys(theirs)
    with pytest.raises(Refusal, match="never overwritten"):
        security.make_keys(ours)
    (theirs / "client/robot.key").write_bytes((ours / "client/robot.key").read_bytes())  # it is public
    robot = Robot(terms, Link(endpoint="tcp://127.0.0.1:*", keys=ours / "robot"))
    try:
        endpoint = robot.server.socket.last_endpoint.decode()
        with LinkClient(Link(endpoint=endpoint, keys=ours / "client")) as client:
            client.hello(toy.declaration())
            monkeypatch.setattr(clients, "TIMEOUT", 0.3)
            with LinkClient(Link(endpoint=endpoint, keys=theirs / "client")) as stranger, pytest.raises(LinkDown):
                stranger.observe(("wrist",))
            assert decide(client, [POSE]).outcome == "execute"
    finally:
        robot.close()


class Steady(Policy):
    declaration = toy.declaration(history=2)

    def __init__(self):
        self.seen, self.resets, self.awake, self.available = [], 0, threading.Event(), True
        self.awake.set()

    def act(self, observation):
        self.awake.wait()
        if not self.available:
            raise PolicyUnavailable("the server is down")
        self.seen.append(observation)
        return [POSE] * 30

    def reset(self):
        self.resets += 1


def test_a_policy_that_hangs_or_loses_its_link_is_held_and_comes_back_by_itself(tmp_path, toy_gate, domain):
    policy, stop, terms = Steady(), threading.Event(), toy.terms(tmp_path, toy_gate)
    consumer = threading.Thread(target=consume, args=(policy, Link(), stop))
    consumer.start()  # before there is a gateway
    robot = Robot(terms, Link())
    try:
        assert robot.shows(None)
        assert eventually(lambda: len(policy.seen) > 5)
        assert policy.seen[-1].contract.tick - policy.seen[-1].earlier[0].contract.tick == 1
        assert policy.seen[-1].contract.tick - policy.seen[0].contract.tick > 15  # it is not asked at every tick

        policy.awake.clear()
        assert robot.shows("waiting")
        policy.awake.set()
        assert robot.shows(None)

        first, resets = robot.gateway.session, policy.resets
        policy.available = False
        assert robot.shows("waiting")
        policy.available = True
        assert robot.shows(None)
        assert (robot.gateway.session, policy.resets) == (first, resets)

        robot.close()
        robot = Robot(terms, Link())
        assert robot.shows(None)
        assert (robot.gateway.session != first, policy.resets > resets) == (True, True)
        episode = robot.gateway.observe((), 1)[0].contract.episode
        stop.set()
        assert robot.shows("no_session")
        assert robot.gateway.observe((), 1)[0].contract.episode == episode + 1  # it said goodbye
    finally:
        stop.set(), policy.awake.set(), consumer.join(), robot.close()
