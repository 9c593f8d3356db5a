"""The arm on the emulated bus. Outcomes are read from the bus."""

import subprocess
import sys

import numpy as np
import pytest

from contract_gateway.hardware import servos
from contract_gateway.hardware.arm import Arm
from contract_gateway.sim.servo_bus import ServoBus
from contract_gateway.sim.world import JOINTS, World
from safety_gate.errors import Refusal

RAISED = np.array([0.0, -0.3, 0.0, 0.5, 0.0, -0.5])
PAN = np.array([1.0, 0, 0, 0, 0, 0])
TICK = 0.0016
BAND = np.radians(6)


class Bench:
    """A raised, powered arm, on a clock that only `run` moves."""

    def __init__(self, bus):
        self.bus, self.now = bus, 0.0
        for servo, radians in zip(bus.servos.values(), RAISED, strict=True):
            servo["goal"] = 2048 + round(radians * 4095 / (2 * np.pi))
        bus.advance(2)
        self.arm = Arm(bus.port, bus.calibration)

    def run(self, seconds, command=None):
        for _ in range(round(seconds / 0.02)):
            self.reading = self.arm.read(self.now)
            if command is not None:
                self.arm.command(command, self.now)
            self.bus.advance(0.02)
            self.now += 0.02

    def events(self, kind, joint=None):
        self.bus.advance(0)
        return [event.value for event in self.bus.log if event.kind == kind and joint in (None, event.joint)]


@pytest.fixture
def bus(monkeypatch):
    monkeypatch.setattr(servos, "TIMEOUT", 0.15)  # the emulator is a thread, which a busy machine delays
    with ServoBus(World(0), powered=True, realtime=False) as bus:
        yield bus


@pytest.fixture
def bench(bus):
    bench = Bench(bus)
    yield bench
    bench.arm.close()


def test_starting_and_stopping_beside_a_raised_arm_changes_nothing(bench, bus):
    memory = [servo.memory[:56] for servo in bus.servos.values()]
    bench.run(1)
    np.testing.assert_allclose(bench.reading.positions, bus.positions, atol=TICK)
    assert bench.reading.powered
    bench.arm.close()
    bus.advance(0)
    assert [servo.memory[:56] for servo in bus.servos.values()] == memory
    assert bus.log == []


def test_the_first_command_applies_lerobots_settings_without_a_torque_cycle_or_an_eeprom_write(bench, bus):
    gripper, elbow = bus.servos["gripper"], bus.servos["elbow_flex"]
    elbow["phase"], elbow["lock"] = 12 | 16, 0
    saved = elbow.saved.copy()
    bench.run(0.1, RAISED)
    assert [elbow[name] for name in ("p_gain", "acceleration", "phase", "torque_limit")] == [16, 254, 12, 1000]
    assert [gripper[name] for name in ("torque_limit", "protection_current", "overload_torque")] == [500, 250, 25]
    assert elbow.saved == saved
    assert bench.events("torque") == []


def test_a_limp_arm_gets_torque_with_the_first_command_where_it_lies(bench, bus):
    bus.power_cycle()
    bus.log.clear()
    bench.run(1.5)
    assert bus.log == [] and not bench.reading.powered
    lying = [servo["position"] for servo in bus.servos.values()]
    bench.run(0.02, RAISED)
    for joint, ticks in zip(JOINTS, lying, strict=True):
        first, second = [event for event in bus.log if event.joint == joint][:2]
        assert (first.kind, second.kind) == ("goal", "torque")
        assert first.value == pytest.approx(ticks, abs=15)
    bench.run(3, RAISED)
    np.testing.assert_allclose(bus.positions, RAISED, atol=0.05)
    assert max(abs(np.diff(bench.events("goal", "elbow_flex")))) <= 69


@pytest.mark.parametrize(
    ("register", "value", "cause"),
    [
        ("homing_offset", -5, "elbow_flex has homing_offset -5 in the servo"),
        ("range_min", 3, "elbow_flex has range_min 3 in the servo"),
        ("range_max", 4000, "elbow_flex has range_max 4000 in the servo"),
        ("mode", 1, "Not in position mode: elbow_flex"),
        ("model", 2825, "elbow_flex is servo model 2825"),
        ("id", 9, r"from elbow_flex \(id 3\)\."),
    ],
)
def test_a_servo_that_differs_from_the_file_is_refused_by_name(bus, register, value, cause):
    servo = bus.servos["elbow_flex"]
    proper, servo[register] = servo[register], value
    with pytest.raises(Refusal, match=cause) as refusal:
        Arm(bus.port, bus.calibration)
    servo[register] = proper
    Arm(bus.port, bus.calibration).close()  # the port is free, although the refusal is still alive
    assert refusal and bus.log == []


def test_joints_are_in_servo_order_even_from_a_sorted_file(bus):
    assert Arm(bus.port, dict(sorted(bus.calibration.items()))).joints == JOINTS


def test_absurd_goals_stop_at_the_calibrated_range(bench, bus):
    bench.run(0.02, RAISED)
    for value, end in ((1e308, "range_max"), (-9, "range_min")):
        bench.run(0.02, [value] * 6)
        assert bench.events("goal")[-6:] == [servo[end] for servo in bus.calibration.values()]


@pytest.mark.parametrize("command", [[0] * 5, [], [[0] * 6], 0, [0, np.nan, 0, 0, 0, 0], [np.inf] * 6, ["a"] * 6, None])
def test_a_malformed_command_reaches_no_servo(bench, command):
    bench.run(0.02)
    with pytest.raises(Refusal, match="shoulder_lift"):
        bench.arm.command(command, bench.now)
    assert bench.events("goal") == []


def test_when_commands_stop_a_far_goal_is_cut_once_and_the_gripper_keeps_its_own(bench, bus):
    bench.run(0.1, RAISED)
    bus.world.jam("shoulder_pan")
    bus.world.jam("gripper")
    bench.run(0.02, RAISED + PAN - [0, 0, 0, 0, 0, 0.4])
    bus.log.clear()
    bench.run(0.2)
    assert bus.log == []
    bench.run(0.2)
    assert bus.goals[0] - bus.positions[0] == pytest.approx(BAND, abs=0.02)
    bus.world.jam("shoulder_pan", False)
    bench.run(2)
    assert [event[1:3] for event in bus.log] == [("shoulder_pan", "goal")]
    assert bus.positions[0] < BAND + 0.03


def test_a_cut_that_was_lost_on_the_wire_is_sent_again(bench, bus):
    bench.run(0.1, RAISED)
    bus.world.jam("shoulder_pan")
    bench.run(0.02, RAISED + PAN)
    far = bus.servos["shoulder_pan"]["goal"]
    while bus.servos["shoulder_pan"]["goal"] == far and bench.now < 2:
        bench.run(0.02)
    bus.servos["shoulder_pan"]["goal"] = far
    bench.run(0.04)
    assert bus.goals[0] < BAND + 0.03


def test_closing_in_mid_move_stops_the_arm_with_torque_on(bench, bus):
    bench.run(0.1, RAISED)
    bench.run(0.1, RAISED + 1.5 * PAN)
    there = bus.positions[0]
    bench.arm.close()
    bus.advance(1)
    assert bus.positions[0] - there < BAND + 0.01 and bus.positions[0] < 1
    assert bench.events("torque") == []


@pytest.mark.parametrize("fault", ["silent", "unplugged", "one servo"])
def test_commands_sent_while_the_bus_is_down_never_move_the_arm(bench, bus, fault):
    bench.run(0.1, RAISED)
    bus.silent, bus.servos["wrist_flex"].connected = fault == "silent", fault != "one servo"
    if fault == "unplugged":
        bus.unplug()
    bench.run(0.04, RAISED + PAN)
    assert bench.reading.positions is None
    assert ("wrist_flex" if fault == "one servo" else bus.port) in bench.reading.error
    assert not bench.arm.command(RAISED + PAN, bench.now)

    bus.silent, bus.servos["wrist_flex"].connected = False, True
    bus.plug()
    bench.run(1, RAISED + PAN)
    assert not bench.reading.error and abs(bus.positions[0]) < 0.01
    bench.run(1.5, RAISED + 0.5 * PAN)
    assert bus.positions[0] == pytest.approx(0.5, abs=0.01)
    assert max(np.diff(bench.events("goal", "shoulder_pan"))) <= 69
    assert bench.events("torque") == []


def test_one_failed_read_does_not_slow_a_fast_move(bench, bus):
    bench.run(0.1, RAISED)
    bench.run(0.02, RAISED + PAN)
    bus.silent = True
    bench.run(0.02)
    bus.silent = False
    bench.run(0.02, RAISED + 1.05 * PAN)
    assert bus.goals[0] == pytest.approx(1.05, abs=TICK)


def test_the_zero_goal_of_a_restarted_servo_is_not_taken_for_a_goal(bench, bus):
    bench.run(0.1, RAISED)
    bus.servos["gripper"]["goal"] = 0
    bench.arm.read(bench.now + 1)
    assert bench.events("goal", "gripper")[-1] == bus.servos["gripper"]["position"]


def test_after_a_power_cut_the_old_command_holds_the_arm_where_it_fell(bench, bus):
    bench.run(0.1, RAISED)
    bus.power_cycle()
    bus.advance(1.5)
    fallen = bus.positions
    bench.run(1, RAISED)
    assert abs(fallen - RAISED).max() > 0.3
    np.testing.assert_allclose(bus.positions, fallen, atol=0.05)
    assert all(bus.torque) and bus.servos["gripper"]["protection_current"] == 250


def test_after_a_power_cut_no_command_of_a_hold_closes_the_gripper_or_moves_a_joint(bench, bus):
    bench.run(0.1, RAISED)
    bus.power_cycle()
    bench.run(0.02)
    bus.frozen, bus.servos["gripper"]["position"] = True, 2500  # prised open
    lying = [servo["position"] for servo in bus.servos.values()]
    bench.run(0.2, RAISED + 0.05)  # as when the gate cuts its command
    assert [servo["goal"] for servo in bus.servos.values()] == lying and all(bus.torque)
    bench.arm.engage()
    bench.run(0.1, RAISED + 0.05)
    assert bus.goals == pytest.approx(RAISED + 0.05, abs=TICK)


def test_a_gripper_that_overheats_gets_no_further_goal(bench, bus):
    bench.run(0.1, RAISED)
    bus.servos["gripper"]["status"] = 0x04
    bench.run(0.02)
    bus.log.clear()
    bench.run(0.2, RAISED)
    assert "Overheating: gripper" in bench.reading.error and bus.log == []


def test_another_arm_plugged_into_the_same_port_is_not_driven(bench, bus):
    bench.run(0.1, RAISED)
    bus.unplug()
    bus.log.clear()
    bus.servos["gripper"]["homing_offset"] = 0
    bus.plug()
    bench.run(0.1, RAISED)
    assert "gripper has homing_offset 0" in bench.reading.error and bus.log == []


def test_an_overload_is_still_reported_after_a_command_cleared_its_flag(bench, bus):
    bus.overload("shoulder_lift")
    bench.run(0.1, RAISED)
    assert bench.reading.overloaded == ("shoulder_lift",)
    bench.run(0.2, RAISED)
    assert bench.reading.overloaded == ()


@pytest.mark.parametrize(("register", "value"), [("position", 4100), ("position", -3), ("status", 2)])
def test_a_position_that_the_encoder_cannot_vouch_for_is_an_error(bench, bus, register, value):
    bus.frozen = True
    bus.servos["wrist_roll"][register] = value
    bench.run(0.04, RAISED)
    assert "No valid position from wrist_roll" in bench.reading.error and bus.log == []


def test_a_limp_joint_far_outside_its_range_is_not_snapped_back(bench, bus):
    bus.frozen = True
    bus.servos["shoulder_pan"]["position"] = bus.servos["shoulder_pan"]["torque"] = 0
    bench.run(0.04, RAISED)
    assert "outside the calibrated range: shoulder_pan" in bench.reading.error and bus.log == []


def test_a_released_arm_ignores_commands_until_it_is_engaged(bench, bus):
    bench.run(0.1, RAISED)
    bench.arm.release()
    bench.run(1.5, RAISED + PAN)
    assert not any(bus.torque) and bench.reading.positions is not None
    fallen = bus.positions
    bench.arm.engage()
    bench.run(0.1)
    assert not any(bus.torque)
    bench.run(0.5, RAISED + PAN)
    assert all(bus.torque)
    np.testing.assert_allclose(bus.positions, fallen, atol=0.05)


def test_a_release_that_a_servo_missed_says_so_and_does_not_happen_later(bench, bus):
    bus.servos["shoulder_lift"].connected = False
    with pytest.raises(Refusal, match="from shoulder_lift, whose torque may still be on"):
        bench.arm.release()
    bus.servos["shoulder_lift"].connected = True
    bench.run(0.5)
    assert bus.torque == [joint == "shoulder_lift" for joint in JOINTS]


DRIVER = """
import sys, time
from contract_gateway.hardware import servos
from contract_gateway.hardware.arm import Arm
from contract_gateway.hardware.calibration import read_calibration
servos.TIMEOUT = 2
arm = Arm(sys.argv[1], read_calibration(sys.argv[2]))
print(arm.command(arm.read(0).positions, 0), {"torch", "lerobot"} & set(sys.modules), flush=True)
time.sleep(60)
"""


def test_one_process_has_the_port_and_killing_it_leaves_the_torque_on(bus, tmp_path):
    arguments = [sys.executable, "-c", DRIVER, bus.port, bus.write_calibration(tmp_path / "arm.json")]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as driver:
        try:
            assert driver.stdout.readline() == "True set()\n"
            with pytest.raises(Refusal, match="no other program has the port"):
                Arm(bus.port, bus.calibration)
        finally:
            driver.kill()
    assert Arm(bus.port, bus.calibration).read(0).powered
    assert all(event.kind == "goal" for event in bus.log)


def test_answers_that_come_after_their_timeout_are_a_passing_fault(bench, bus):
    bench.run(0.1, RAISED)
    bus.late = True
    assert "timed out" in bench.arm.read(bench.now).error
    bus.late = False
    assert "earlier request" in bench.arm.read(bench.now).error
    bench.run(0.2, RAISED)
    assert bench.reading.powered and bench.events("torque") == []
