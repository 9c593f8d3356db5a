"""Real ROS messages, through the stamper and the gate."""

import array
import math

import cv2
import msgpack
import msgspec
import numpy as np
import pytest
import toy
from scene import DT, NAMES

from contract_gateway.config import load_config
from contract_gateway.contract.intake import Intake
from contract_gateway.contract.messages import Contract, Estimated
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate.estimate import Estimate

messages = pytest.importorskip("sensor_msgs.msg")
std = pytest.importorskip("std_msgs.msg")

EPOCH = 1.8e9
POSE = np.array([0.1, -0.8, 0.9, 0.5, 3.0, 0.3])
STATES, CAMERA = "/follower/joint_states", "/wrist/image_raw"


def stamped(message, stamp):
    message.header.stamp.sec, message.header.stamp.nanosec = int(stamp), int(stamp % 1 * 1e9)
    return message


def image(data, encoding="rgb8", size=toy.SIZE, step=None):
    data = array.array("B", bytes(data))
    step = len(data) // size[1] if step is None else step
    return messages.Image(width=size[0], height=size[1], encoding=encoding, step=step, data=data)


class Desk:
    """A teleoperated arm that sweeps its base at 30 degrees a second. Override `joints` or `camera` to break them."""

    def __init__(self, folder, declared=None, **settings):
        config = load_config(toy.write_config(folder, **settings), teleoperation=True)
        terms = Terms.from_config(config)
        self.gateway, self.runner, self.units = Gateway(terms), Runner(terms, live=False), terms.robot.joint_map()
        self.intake, self.camera_topic = Intake(config, self.gateway.stamper), config.cameras["wrist"].topic
        self.session = self.gateway.open(toy.declaration("teleoperation", declared))
        self.pose, self.speed, self.ticks, self.wall_step = POSE.copy(), 1.0, 0, 0.0
        self.stamp, self.commands = lambda: self.wall, []

    @property
    def now(self):
        return 100 + self.ticks * DT

    @property
    def wall(self):
        return EPOCH + self.now + self.wall_step

    def joints(self):
        return [messages.JointState(name=NAMES, position=self.pose.tolist())]

    def camera(self):
        return image(toy.picture(self.ticks))

    def tick(self):
        self.ticks += 1
        for message in self.joints():
            self.intake.take(STATES, stamped(message, self.wall), self.now, self.wall)
        if (message := self.camera()) is not None:
            self.intake.take(self.camera_topic, stamped(message, self.stamp()), self.now, self.wall)
        self.contract = self.gateway.tick(self.now)
        target = self.units.from_radians(self.pose) + np.array([self.speed, 0, 0, 0, 0, 0])
        proposal = self.gateway.propose(self.session.id, self.ticks, self.contract.tick, encode_chunk([target]))
        decision = self.runner.step(self.now, self.contract, [proposal]).decision
        if decision.command is not None:
            self.pose = self.units.to_radians(decision.command)
            self.commands.append(decision.command)
        return decision

    def run(self, ticks):
        """The cause of the hold at each tick, or None."""
        decisions = [self.tick() for _ in range(ticks)]
        self.cause = decisions[-1].cause
        return [d.cause.kind if d.outcome == "hold" else None for d in decisions]

    def running(self):
        assert self.run(8)[1:] == [None] * 7
        return self


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path).running()


def test_a_channel_starts_unavailable_and_a_missing_payload_is_absent(tmp_path):
    contract = Desk(tmp_path).gateway.tick(0.0)
    assert {(c.available, c.valid, c.age, c.health) for c in contract.channels.values()} == {(False, False, None, 0)}
    assert (contract.joints, contract.thumbnails) == (None, {})


def test_the_contract_is_plain_messagepack_with_a_version(desk):
    plain = msgpack.unpackb(msgspec.msgpack.encode(desk.contract))
    assert (plain["version"], len(plain["joints"]), len(plain["thumbnails"]["wrist"])) == (1, 6, 3600)
    assert {"available", "valid", "age", "latency", "health"} <= set(plain["channels"]["wrist"])
    assert msgspec.msgpack.decode(msgpack.packb(plain), type=Contract) == desk.contract
    with pytest.raises(msgspec.ValidationError, match="version 2"):
        msgspec.msgpack.decode(msgpack.packb(plain | {"version": 2}), type=Contract)


def test_a_camera_that_stops_is_stale_but_still_valid_at_its_age_limit(desk):
    desk.run(120)
    healthy = desk.contract.channels["wrist"].health
    desk.camera = lambda: None
    assert desk.run(7) == [None] * 5 + ["stale"] * 2
    channel = desk.contract.channels["wrist"]
    assert (channel.available, channel.valid, channel.age) == (True, True, pytest.approx(7 * DT))
    assert 1 > healthy > channel.health > 0.5


def test_a_repeated_picture_is_frozen_only_while_the_arm_moves_and_until_it_changes(desk):
    desk.camera = lambda: image(toy.picture(desk.ticks // 2))
    assert desk.run(30) == [None] * 30
    desk.camera, desk.speed = lambda: image(toy.picture(0)), 0.0
    assert desk.run(60) == [None] * 60
    desk.speed = 1.0
    held = desk.run(60)
    assert (held[:7], held[9:]) == ([None] * 7, ["frozen"] * 51)
    assert desk.cause.detail.startswith("wrist camera frozen: same picture for")
    one_pixel = toy.picture(0)
    one_pixel[0, 0, 0] ^= 1
    desk.camera = lambda: image(one_pixel)
    assert desk.run(1) == [None]


def test_a_picture_that_stayed_while_the_arm_moved_unmeasured_is_frozen_at_once(desk):
    desk.camera = lambda: image(toy.picture(0))
    desk.run(1)
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[math.nan] * 6)]
    desk.run(30)
    desk.pose[0] += 0.1
    del desk.joints
    assert desk.run(5) == ["frozen"] * 5


def test_a_camera_at_a_fraction_of_its_rate_never_moves_the_arm_in_bursts(tmp_path):
    desk = Desk(tmp_path)
    desk.camera = lambda: image(toy.picture(desk.ticks)) if desk.ticks % 75 == 1 else None
    assert set(desk.run(230)) == {"unavailable", "slow", "stale"}
    assert (desk.commands, desk.cause.channel) == ([], "wrist")


def test_a_camera_declared_slow_gets_a_wider_limit(tmp_path):
    desk = Desk(tmp_path, camera={"rate": 2})
    desk.camera = lambda: image(toy.picture(desk.ticks)) if desk.ticks % 15 == 1 else None
    assert desk.run(90)[16:] == [None] * 74


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (image(np.zeros((48, 64, 3), np.uint8)), "black"),
        (image(toy.picture(0)[:24, :32].copy(), size=(32, 24)), "32x24, not 64x48"),
        (image(b"", step=192), "0 bytes"),
        (image(toy.picture(0), step=100), "rows of 100"),
        (image(toy.picture(0), "16UC1"), "16UC1"),
        (messages.CompressedImage(format="jpeg"), "not a JPEG"),
        (messages.CompressedImage(format="jpeg", data=b"\xff\xd8 torn"), "not a JPEG"),
    ],
)
def test_a_useless_picture_is_invalid_not_missing(desk, message, words):
    desk.camera = lambda: message
    assert desk.run(10) == ["invalid"] * 10
    channel = desk.contract.channels["wrist"]
    assert (channel.available, channel.valid, words in desk.cause.detail) == (True, False, True)


def test_a_jpeg_whose_header_claims_a_vast_size_is_invalid(desk):
    data = bytearray(cv2.imencode(".jpg", toy.picture(0))[1].tobytes())
    size = data.index(b"\xff\xc0") + 5
    data[size : size + 4] = b"\xf0\x00\xf0\x00"
    desk.camera = lambda: messages.CompressedImage(format="jpeg", data=bytes(data))
    assert desk.run(2) == ["invalid"] * 2


RED = np.broadcast_to(np.uint8([255, 0, 0]), (48, 64, 3)).copy()


@pytest.mark.parametrize(
    "message",
    [
        image(RED),
        image(RED[..., ::-1].copy(), "bgr8"),
        image(np.dstack([RED[..., ::-1], RED[..., 0]]), "bgra8"),
        image(bytes([81, 90, 81, 240]) * (32 * 48), "yuv422_yuy2"),
        image(bytes([90, 81, 240, 81]) * (32 * 48), "yuv422"),
        image(np.pad(RED.reshape(48, -1), ((0, 0), (0, 8)), constant_values=99)),
        messages.CompressedImage(format="jpeg", data=cv2.imencode(".jpg", RED[..., ::-1])[1].tobytes()),
    ],
)
def test_pure_red_reaches_the_policy_as_red_in_any_encoding(desk, message):
    desk.camera = lambda: message
    desk.tick()
    assert np.abs(desk.gateway.observe(("wrist",), 1)[0].frames["wrist"].astype(int) - RED).max() <= 2


def test_resize_is_an_adapter(tmp_path):
    desk = Desk(tmp_path, {"cameras": {"wrist": (32, 24)}}, camera={"resize": [32, 24]}).running()
    assert desk.gateway.observe(("wrist",), 1)[0].frames["wrist"].shape == (24, 32, 3)


def test_joints_are_matched_by_name_across_messages(desk):
    def scattered():
        by_name = dict(zip(NAMES, desk.pose.tolist(), strict=True)) | {"wheel": math.nan, "tilt": 9.0}
        groups = (["gripper", "wheel", "elbow_flex"], ["tilt"], ["wrist_roll", "shoulder_lift", "wrist_flex", NAMES[0]])
        return [messages.JointState(name=group, position=[by_name[name] for name in group]) for group in groups]

    desk.joints = scattered
    assert desk.run(5) == [None] * 5
    pose = desk.pose
    desk.tick()
    assert desk.contract.joints == pytest.approx(desk.units.from_radians(pose))
    desk.joints = lambda: scattered()[1:]
    assert desk.run(3)[-1] == "stale"


def test_a_joint_that_is_never_published_is_named(tmp_path):
    desk = Desk(tmp_path)
    desk.joints = lambda: [messages.JointState(name=NAMES[:5], position=POSE[:5].tolist())]
    assert (desk.run(3)[-1], "names the joint gripper" in desk.cause.detail) == ("unavailable", True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"velocity": [math.nan] * 6, "effort": []}, None),
        ({"position": [math.nan, *POSE[1:]]}, "invalid"),
        ({"position": [math.inf, *POSE[1:]]}, "invalid"),
        ({"position": []}, "invalid"),
        ({"name": [*NAMES, "gripper"], "position": [*POSE, 0.9]}, "invalid"),
    ],
)
def test_only_the_positions_decide_validity(desk, fields, cause):
    desk.joints = lambda: [messages.JointState(**{"name": NAMES, "position": desk.pose.tolist()} | fields)]
    assert desk.run(2) == [cause] * 2


def test_a_driver_that_starts_with_zeros_never_draws_the_arm_toward_zero(tmp_path):
    desk = Desk(tmp_path)
    zeros = [messages.JointState(name=NAMES, position=[0.0] * 6)]
    for _ in range(2):
        desk.joints = lambda: zeros
        assert desk.run(40) == ["invalid"] * 40
        del desk.joints
        assert desk.run(3)[-1] is None
    assert np.abs(np.array(desk.commands)[:, 1:] - desk.units.from_radians(POSE)[1:]).max() < 1e-6


def test_an_arm_may_really_pass_through_zero(tmp_path):
    desk = Desk(tmp_path)
    desk.pose, desk.speed = np.full(6, 0.01), 0.0
    desk.running().pose = np.zeros(6)
    assert desk.run(1) == [None]


@pytest.mark.parametrize(("gap", "held"), [(1, False), (2, False), (3, True), (60, True)])
def test_a_gap_in_the_joints_holds_if_long_and_resumes_smoothly(desk, gap, held):
    desk.joints = list
    assert ("stale" in desk.run(gap)) == held
    del desk.joints
    assert desk.run(10)[2:] == [None] * 8
    assert np.abs(np.diff(desk.commands, axis=0)).max() < 1.001


@pytest.mark.parametrize("outage", [1, 60])
def test_a_wrapped_encoder_is_invalid_until_it_wraps_back_and_no_turn_is_commanded(desk, outage):
    desk.pose[4] = 3.13
    desk.run(3)
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[math.nan] * 6)]
    desk.run(outage)
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[*desk.pose[:4], -3.13, desk.pose[5]])]
    assert desk.run(90) == ["invalid"] * 90
    assert "wrist_roll wrapped" in desk.cause.detail
    del desk.joints
    assert desk.run(2)[-1] is None
    assert min(command[4] for command in desk.commands) > 170


@pytest.mark.parametrize(("outage", "valid"), [(2, False), (60, True)])
def test_a_joint_that_was_turned_far_while_the_bus_was_dead_has_not_wrapped(desk, outage, valid):
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[math.nan] * 6)]
    desk.run(outage)
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[*POSE[:4], -0.5, POSE[5]])]
    desk.run(30)
    assert desk.contract.channels["joints"].valid == valid


def test_a_glitch_is_invalid_and_a_lasting_leap_is_believed_in_the_end(desk):
    desk.joints = lambda: [messages.JointState(name=NAMES, position=[*POSE[:2], -1.5, *POSE[3:]])]
    assert desk.run(1) == ["invalid"]
    desk.run(20)
    assert desk.contract.channels["joints"].valid


CLOCKS = {
    "zero": lambda desk: 0.0,
    "another epoch": lambda desk: desk.now,
    "50 ms ahead": lambda desk: desk.wall + 0.05,
    "an hour ahead": lambda desk: desk.wall + 3600,
    "going backwards": lambda desk: EPOCH + 200 - desk.now,
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_stamp_that_cannot_be_a_capture_time_gives_way_to_arrival(desk, clock):
    desk.stamp = lambda: CLOCKS[clock](desk)
    assert desk.run(30) == [None] * 30
    assert desk.contract.channels["wrist"].age == pytest.approx(0, abs=1e-3)
    desk.camera = lambda: None
    assert desk.run(6) == [None] * 5 + ["stale"]


def test_old_evidence_whose_stamp_jitters_stays_old(desk):
    captured, random = desk.wall, np.random.default_rng(0)
    desk.stamp = lambda: captured + random.normal(0, 2e-5)
    assert None not in desk.run(30)[10:]


@pytest.mark.parametrize("clock", ["another epoch", "an hour ahead"])
def test_growing_delay_counts_on_any_clock(desk, clock):
    start = desk.now
    desk.stamp = lambda: CLOCKS[clock](desk) - (desk.now - start) / 4
    held = desk.run(30)
    assert (held[:22], held[-1]) == ([None] * 22, "clock_offset")


@pytest.mark.parametrize(
    ("delay", "trust", "cause"), [(0.05, "stamp", None), (0.7, "stamp", "clock_offset"), (0.7, "arrival", None)]
)
def test_a_steady_stream_stamped_old_names_the_clock_and_the_setting(tmp_path, delay, trust, cause):
    desk = Desk(tmp_path, camera={"trust": trust})
    desk.stamp = lambda: desk.wall - delay
    assert desk.run(20)[1:] == [cause] * 19
    assert desk.contract.channels["wrist"].age == pytest.approx(delay * (trust == "stamp"), abs=1e-3)
    assert cause is None or "arrives on time but is stamped 700 ms old" in desk.cause.detail
    assert cause is None or "`trust: arrival`" in desk.cause.detail


@pytest.mark.parametrize("step", [3600, -3600])
@pytest.mark.parametrize("both", [True, False])
def test_a_step_of_the_wall_clock_neither_fires_nor_stops_the_watchdog(desk, step, both):
    desk.wall_step = step
    if not both:
        desk.stamp = lambda: desk.wall - step
    assert desk.run(20) == [None] * 20
    desk.joints = list
    assert desk.run(3) == [None, None, "stale"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (Estimate((1.0, 2.0)), None),
        (Estimate(problem="the markers are hidden."), "markers are hidden"),
        (Estimate((1.0,)), "1 values, not 2"),
        (Estimate((1.0, math.nan)), "not finite"),
        (b"\x80\x04junk", "cannot be read"),
        (bytes(70000), "limit"),
    ],
)
def test_an_estimate_has_a_validity_and_an_age_of_its_own(tmp_path, data, words):
    desk = Desk(tmp_path, {"estimates": {"cube": 2}}, estimates={"cube": {"topic": "/cube", "size": 2}})
    for _ in range(2):
        packed = data if isinstance(data, bytes) else msgspec.msgpack.encode(Estimated(desk.wall - 0.05, data))
        desk.intake.take("/cube", std.UInt8MultiArray(data=array.array("B", packed)), desk.now, desk.wall)
        held = desk.run(1)
    assert held == ["invalid" if words else None]
    assert words in desk.cause.detail if words else desk.contract.estimates == {"cube": data}
    assert (desk.run(6)[-1], desk.cause.channel) == ("stale", "cube")
