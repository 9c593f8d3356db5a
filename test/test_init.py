import json

import numpy as np
import pytest
from checkpoints import write_demonstrations

from contract_gateway.config import load_config
from contract_gateway.initialising import write_config
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import SO_JOINTS
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal


@pytest.fixture
def calibration(tmp_path):
    servo = {"drive_mode": 0, "homing_offset": 0, "range_min": 800, "range_max": 3295}
    path = tmp_path / "follower.json"
    path.write_text(json.dumps({joint: {"id": i + 1, **servo} for i, joint in enumerate(SO_JOINTS)}))
    return str(path)


def written(folder, *arguments, **options):
    write_config(folder / "robot.yaml", *arguments, **options)
    config = load_config(folder / "robot.yaml")
    return config, Robot.from_config(config).schema


def test_an_empty_folder_gets_a_config_that_is_never_overwritten(tmp_path, calibration):
    config, schema = written(tmp_path, None, [calibration], ["/dev/ttyUSB3"], ["top=/dev/video4", "côté: 2=6"])
    assert (schema.joints, schema.rate, schema.units) == (SO_JOINTS, 30, "degrees")
    assert (config.arms[0].port, config.cameras["top"].device) == ("/dev/ttyUSB3", "/dev/video4")
    assert list(schema.cameras) == ["top", "côté: 2"]
    before = (tmp_path / "robot.yaml").read_bytes()
    with pytest.raises(Refusal, match="never overwritten"):
        written(tmp_path, None, [calibration])
    assert (tmp_path / "robot.yaml").read_bytes() == before


def test_a_dataset_gives_its_joint_order_rate_and_cameras(tmp_path, calibration):
    data = write_demonstrations(tmp_path / "data", episodes=1, order=[5, 0, 1, 2, 3, 4], rate=15)
    with pytest.raises(Refusal, match="Pass --units"):
        written(tmp_path, data, [calibration])
    _, schema = written(tmp_path, data, [calibration], units="normalized")
    offered = Dataset(data).schema
    assert (schema.joints, schema.rate, schema.cameras) == (offered.joints, 15, offered.cameras)
    assert "Guessed, so check them: each arm's port; the device of top" in (tmp_path / "robot.yaml").read_text()


@pytest.mark.parametrize(("units", "per_tick"), [("degrees", 360 / 4095), ("normalized", 200 / 2495)])
def test_the_spacing_of_ticks_shows_the_units(tmp_path, calibration, units, per_tick):
    with DatasetWriter(tmp_path / "data", SO_JOINTS, 30, {}) as writer:
        for ticks in np.random.default_rng(0).integers(1800, 2300, (40, 6)):
            writer.add(*[(ticks - 2047.5) * per_tick] * 2, {})
        writer.end_episode("wave")
    with pytest.raises(Refusal, match=f"are {units}, not radians"):
        written(tmp_path, tmp_path / "data", [calibration], units="radians")
    assert written(tmp_path, tmp_path / "data", [calibration])[1].units == units


def test_a_public_two_armed_checkpoint_needs_two_calibrations(tmp_path, calibration, data, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    checkpoint = data / "policy-configs/act-hata-12dof"
    with pytest.raises(Refusal, match="drives 12 joints"):
        written(tmp_path, checkpoint, [calibration], units="degrees")
    config, schema = written(tmp_path, checkpoint, [f"left_={calibration}", f"right_={calibration}"], units="degrees")
    assert schema.joints == tuple(side + joint for side in ("left_", "right_") for joint in SO_JOINTS)
    assert list(schema.cameras) == ["left_front", "left_env", "right_front"]
    assert config.policy.source == str(checkpoint)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"cameras": ["/dev/video0"]}, "NAME=DEVICE"),
        ({"ports": ["a", "b"]}, "one --port"),
        ({"cameras": ["joints=0"]}, "joints"),
    ],
)
def test_bad_options_write_nothing(tmp_path, calibration, options, why):
    with pytest.raises(Refusal, match=why):
        written(tmp_path, None, [calibration], **options)
    assert not (tmp_path / "robot.yaml").exists()
