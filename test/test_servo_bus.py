"""The emulated bus, as other people's drivers see it."""

import time

import numpy as np
import pytest
import rustypot

from contract_gateway.sim.servo_bus import ServoBus
from contract_gateway.sim.world import World

STS3215 = rustypot.Sts3215PyController.definition()
IDS = [1, 2, 3, 4, 5, 6]


@pytest.fixture
def bus():
    with ServoBus(World(0), powered=True, realtime=False) as bus:
        yield bus


@pytest.fixture
def driver(bus):
    with rustypot.Bus(bus.port, 1_000_000, 0.5, dict.fromkeys(IDS, STS3215)) as driver:
        yield driver


def test_lerobots_leader_drives_lerobots_follower(bus, tmp_path):
    robots = pytest.importorskip("lerobot.robots.so_follower")
    leaders = pytest.importorskip("lerobot.teleoperators.so_leader")
    with ServoBus() as hand:
        bus.write_calibration(tmp_path / "follower.json")
        hand.write_calibration(tmp_path / "leader.json")
        follower = robots.SO101Follower(robots.SO101FollowerConfig(bus.port, id="follower", calibration_dir=tmp_path))
        leader = leaders.SO101Leader(leaders.SO101LeaderConfig(hand.port, id="leader", calibration_dir=tmp_path))
        for device in (follower, leader):
            device.bus.default_timeout = 2000
            device.connect()  # would ask for input if the calibration differed
        pose = [0.5, -0.6, 0.3, 0.8, -1.0, 0.2]
        hand.pose(pose)
        follower.send_action(leader.get_action())
        bus.advance(2)
        np.testing.assert_allclose(bus.positions, pose, atol=0.05)
        assert follower.get_observation()["shoulder_pan.pos"] == pytest.approx(np.degrees(0.5), abs=0.5)
        follower.disconnect()
        leader.disconnect()
    assert [event.value for event in bus.log if event[1:3] == ("elbow_flex", "torque")] == [0, 1, 0]


def test_a_goal_turns_the_torque_on_and_is_clamped_out_of_sight(bus, driver):
    driver.set_torque([1], False)
    driver.write_register(1, "max_position_limit", 2300)
    driver.write_register(1, "goal_position", 4000)
    bus.advance(1)
    assert driver.read_register(1, "torque_enable") == 1
    assert driver.read_register(1, "goal_position") == 4000
    assert driver.read_register(1, "present_position") == pytest.approx(2300, abs=3)


def test_torque_on_goes_back_to_the_old_goal(bus, driver):
    before = bus.positions
    driver.set_torque(IDS, False)
    bus.advance(1)
    assert abs(bus.positions - before).max() > 0.2
    driver.set_torque(IDS, True)
    bus.advance(2)
    np.testing.assert_allclose(bus.positions, before, atol=0.05)


def test_only_unlocked_settings_outlast_a_power_cycle(bus, driver):
    before = driver.read_register(2, "present_position") + driver.read_register(2, "homing_offset")
    driver.write_register(2, "p_coefficient", 7)
    driver.write_register(2, "lock", 0)
    driver.write_register(2, "homing_offset", -100)
    assert driver.read_register(2, "p_coefficient") == 7
    bus.power_cycle()
    assert driver.read_register(2, "p_coefficient") == 32
    assert driver.read_register(2, "present_position") == before + 100


def test_an_overload_shows_in_every_answer_until_the_next_goal(bus, driver):
    bus.overload("elbow_flex")
    assert [status for _, status in driver.sync_read_register_with_error(IDS, "status")] == [0, 0, 32, 0, 0, 0]
    driver.write_register(3, "goal_position", 2048)
    assert driver.read_register_with_error(3, "status") == (0, 0)


def test_frozen_readings_hide_a_joint_that_runs_backwards(bus, driver):
    ticks, radians = driver.read_register(1, "present_position"), bus.positions[0]
    bus.frozen = True
    bus.reverse("shoulder_pan")
    driver.sync_write_register([1], "goal_position", [ticks + 200])
    bus.advance(1)
    assert driver.read_register(1, "present_position") == ticks
    assert bus.positions[0] == pytest.approx(radians - 0.307, abs=0.01)


def test_every_servo_answers_a_ping(bus):
    controller = rustypot.Sts3215PyController(bus.port, 1_000_000, 0.5)
    assert [controller.ping(id_) for id_ in (1, 6, 7)] == [True, True, False]


def test_in_real_time_a_limp_arm_falls_by_itself():
    with ServoBus(World(0)) as bus:
        before, deadline = bus.positions, time.monotonic() + 10
        while abs(bus.positions - before).max() < 0.1:
            assert time.monotonic() < deadline
            time.sleep(0.01)
