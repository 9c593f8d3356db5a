import json

import numpy as np
import pytest

from contract_gateway.contract.units import JointMap
from contract_gateway.hardware import servos
from contract_gateway.hardware.arm import Arm
from contract_gateway.hardware.calibration import RADIANS_PER_TICK, ranges, read_calibration
from contract_gateway.sim.servo_bus import CENTRE, ServoBus
from safety_gate.errors import Refusal

SERVO = {"id": 1, "drive_mode": 0, "homing_offset": -12, "range_min": 1000, "range_max": 3001}


def test_a_file_from_a_windows_editor_is_read_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "arm é.json").write_text(json.dumps({"elbow_flex": SERVO}), encoding="utf-8-sig")
    assert read_calibration("~/arm é.json") == {"elbow_flex": SERVO}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a LeRobot calibration file"),
        ("[1]", "not a LeRobot calibration file"),
        ('{"a":' + "[" * 60000, "not a LeRobot calibration file"),
        (" " * 70000, "too large"),
        ({}, "no joints"),
        ({"homing_offset": [1], "motor_names": ["elbow"]}, "old calibration format.*lerobot-calibrate"),
        ({"elbow": {"id": 1}}, "elbow.*drive_mode"),
        ({"elbow": SERVO | {"range_max": 4096}}, "elbow.*range_max"),
        ({"elbow": SERVO | {"range_min": "7"}}, "elbow.*range_min"),
        ({"elbow": SERVO | {"drive_mode": 2}}, "elbow.*drive_mode"),
        ({"elbow": SERVO | {"range_max": 1000}}, "elbow has an empty range"),
        ({"elbow": SERVO, "wrist": SERVO}, "elbow and wrist both have servo id 1"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "arm.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(Refusal, match=cause):
        read_calibration(tmp_path / "arm.json")


def test_a_missing_file_is_refused_with_where_to_look(tmp_path):
    with pytest.raises(Refusal, match="lerobot/calibration"):
        read_calibration(tmp_path / "arm.json")


def assert_same_as_lerobot(calibration, units, folder):
    """LeRobot's follower and our arm read the same poses, and send the same actions, on one bus."""
    robots = pytest.importorskip("lerobot.robots.so_follower")
    (folder / "arm.json").write_text(json.dumps(calibration))
    keys = [f"{joint}.pos" for joint in calibration]
    low, high = np.array([(servo["range_min"], servo["range_max"]) for servo in calibration.values()]).T
    random = np.random.default_rng(0)
    poses = [low, high, *random.integers(low, high, (10, 6))]
    joint_map = JointMap.between(ranges(read_calibration(folder / "arm.json"), units), units)
    actions = joint_map.from_radians(random.uniform(-0.99, 0.99, (10, 6)) * (high - low) / 2 * RADIANS_PER_TICK)

    def exercise(bus, read, send):
        seen, sent = [], []
        for ticks in poses:
            bus.pose((ticks - CENTRE) * RADIANS_PER_TICK)
            seen.append(read())
        for action in actions:
            bus.pose(joint_map.to_radians(action) + ((low + high) / 2 - CENTRE) * RADIANS_PER_TICK)
            send(action)
            bus.advance(0)
            sent.append(bus.goals / RADIANS_PER_TICK)
        return np.array(seen), np.array(sent)

    with ServoBus() as bus:
        for joint, stored in calibration.items():  # the emulated horns stay where they are, so the offsets do too
            bus.servos[joint]["range_min"], bus.servos[joint]["range_max"] = stored["range_min"], stored["range_max"]
        as_mounted = {
            joint: stored | {"homing_offset": bus.calibration[joint]["homing_offset"]}
            for joint, stored in calibration.items()
        }
        arm = Arm(bus.port, as_mounted)
        ours = exercise(
            bus,
            lambda: joint_map.from_radians(arm.read(0).positions),
            lambda action: arm.command(joint_map.to_radians(action), 0),
        )
        arm.close()

        config = robots.SO101FollowerConfig(
            port=bus.port, id="arm", calibration_dir=folder, use_degrees=units == "degrees"
        )
        follower = robots.SO101Follower(config)
        follower.bus.default_timeout = 2000
        follower.bus.connect()
        theirs = exercise(
            bus,
            lambda: list(follower.get_observation().values()),
            lambda action: follower.send_action(dict(zip(keys, action, strict=True))),
        )
        follower.disconnect()
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-9)
    np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize("drive_mode", [0, 1])
@pytest.mark.parametrize("units", ["degrees", "normalized"])
class TestAgainstLeRobot:
    @pytest.fixture(autouse=True)
    def patient_bus(self, monkeypatch):
        monkeypatch.setattr(servos, "TIMEOUT", 2)

    def test_a_made_up_arm_converts_alike(self, tmp_path, units, drive_mode):
        joints = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
        calibration = {
            joint: SERVO | {"id": id_, "drive_mode": drive_mode, "range_min": 101 * id_}
            for id_, joint in enumerate(joints, 1)
        }
        calibration["wrist_roll"] |= {"range_min": 0, "range_max": 4095}
        assert_same_as_lerobot(calibration, units, tmp_path)

    def test_other_peoples_arms_convert_alike(self, data, tmp_path, units, drive_mode):
        paths = sorted(path for path in (data / "calibrations").rglob("*.json") if "legacy" not in path.parent.name)
        assert paths
        for path in paths:
            calibration = {joint: servo | {"drive_mode": drive_mode} for joint, servo in read_calibration(path).items()}
            assert_same_as_lerobot(calibration, units, tmp_path)
