"""Policies that do not know their training data, a user's own, and consumers that lose their server or gateway."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from checkpoints import save_checkpoint, write_demonstrations

from contract_gateway.config import Arm, Camera, Config, Joint, Link, PolicySection
from contract_gateway.contract.declaration import Declaration
from contract_gateway.fitting import fit_gate
from contract_gateway.lerobot_plugin.driver import Driver
from contract_gateway.lerobot_plugin.embedded import Embedded
from contract_gateway.policies.checkpoint import read_checkpoint
from contract_gateway.policies.consumer import consume
from contract_gateway.policies.loading import load_policy
from contract_gateway.recordings.dataset_info import SO_JOINTS
from contract_gateway.terms import Terms
from safety_gate import latch
from safety_gate.errors import Refusal

OWN = """
from contract_gateway.contract.declaration import Declaration
from contract_gateway.policies.base import Policy, PolicyUnavailable
from contract_gateway.recordings.dataset import Dataset


class Turn(Policy):
    away = False

    def __init__(self):
        data = Dataset({data!r})
        self.declaration = Declaration("turn", "policy", data.schema, statistics=data.statistics)

    def act(self, observation):
        if self.away:
            raise PolicyUnavailable("the server is away")
        return [[5, *observation.joints[1:]]] * 10
"""


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    return write_demonstrations(tmp_path_factory.mktemp("data") / "demos", episodes=6)


@pytest.fixture(scope="module")
def terms(demonstrations):
    gate = fit_gate([demonstrations], demonstrations.with_name("a.gate"), units="degrees", shadow=True)
    arm = Arm(joints={joint: Joint(range=(-2, 2)) for joint in SO_JOINTS}, max_age=1)
    cameras = {name: Camera(topic=f"/{name}", size=(64, 48), max_age=1) for name in ("top", "wrist")}
    return Terms.from_config(Config(arms=(arm,), cameras=cameras, gate=gate.path))


def moved_away_from(data, folder):
    """A checkpoint on a machine that lacks its training data."""
    pytest.importorskip("lerobot")
    copy = shutil.copytree(data, folder / "data")
    checkpoint = save_checkpoint(folder / "act", "act", copy, ["top", "wrist"])
    shutil.rmtree(copy)
    return checkpoint


def test_statistics_of_the_gates_own_data_stand_in_for_names_and_rate(terms, demonstrations, tmp_path):
    declared = read_checkpoint(moved_away_from(demonstrations, tmp_path)).declaration
    assert (declared.schema.joints, declared.schema.rate) == ((), 0)
    assert terms.differences(declared) == []


def test_other_data_must_bring_its_names_and_is_then_told_how_they_differ(terms, tmp_path):
    other = write_demonstrations(tmp_path / "other", order=[0, 1, 5, 3, 4, 2], rate=15)  # two joints of like range
    checkpoint = moved_away_from(other, tmp_path)
    assert "Copy its training data's `meta` folder" in terms.differences(read_checkpoint(checkpoint).declaration)[0]
    shutil.copytree(other / "meta", checkpoint / "meta")
    kinds = {line.partition(":")[0] for line in terms.differences(read_checkpoint(checkpoint).declaration)}
    assert {"joint order", "rate"} <= kinds and "training data" not in kinds


class Follower:
    """Hardware that is at once wherever it is sent."""

    def __init__(self):
        self.pose = {f"{joint}.pos": value for joint, value in zip(SO_JOINTS, [0, -40, 35, 60, -15, 25], strict=True)}
        self._random = np.random.default_rng(0)

    def get_observation(self):
        return self.pose | {name: self._random.integers(0, 256, (48, 64, 3), np.uint8) for name in ("top", "wrist")}

    def send_action(self, action):
        self.pose = action


class Ticking:
    """When a LeRobot camera took its latest frame."""

    stopped = None

    @property
    def latest_timestamp(self):
        return self.stopped or time.perf_counter()


def test_ones_own_class_drives_and_its_long_absence_latches(terms, demonstrations, domain, tmp_path, monkeypatch):
    def wait_for(condition):
        assert any(condition() or stop.wait(0.02) for _ in range(3000))

    monkeypatch.setattr(latch, "RESUME_WITHIN", 2)
    (tmp_path / "mine.py").write_text(OWN.format(data=str(demonstrations)))
    policy = load_policy(PolicySection(source=f"{tmp_path}/mine.py:Turn"))
    arm, stop = Follower(), threading.Event()
    with closing(Embedded(terms, Link(), arm, {})) as gate, ThreadPoolExecutor(1) as pool:
        running = pool.submit(consume, policy, Link(), stop)
        try:
            wait_for(lambda: arm.pose["shoulder_pan.pos"] == 5)
            policy.away = True
            wait_for(lambda: gate.gateway.decision.latched)
        finally:
            stop.set()
        running.result()


def stepped_until(driver, condition):
    for _ in range(1000):
        driver.observe()
        if condition(frame := driver.act(driver.state)):
            return frame
    pytest.fail("it never happened")


def test_lerobots_loop_outlives_a_stopped_camera_and_a_restart_of_the_gateway(terms, domain):
    arm, camera = Follower(), Ticking()
    driver = Driver(Link(), Declaration("replay", "policy", terms.robot.schema))
    with closing(Embedded(terms, Link(), arm, {"top": camera})):
        driver.start()
        camera.stopped = time.perf_counter()
        frame = stepped_until(driver, lambda frame: frame.fault and frame.fault.kind == "stale")
        assert (frame.outcome, frame.fault.channel) == ("hold", "top") and frame.channels["top"].age > 0.99
    lost = stepped_until(driver, lambda frame: frame.tick is None)
    assert (lost.fault.kind, lost.action, set(driver.pictures)) == ("link_down", frame.action, {"top", "wrist"})
    with closing(Embedded(terms, Link(), arm, {})):
        stepped_until(driver, lambda frame: frame.outcome != "hold")
        driver.pause()


@pytest.mark.parametrize("source", ["{}/absent.py:Turn", "{}/empty.py:Turn", "no_such_module:Turn", "{}", "me/act"])
def test_a_source_that_is_no_policy_is_refused(tmp_path, source):
    (tmp_path / "empty.py").touch()
    with pytest.raises(Refusal):
        load_policy(PolicySection(source=source.format(tmp_path)))
