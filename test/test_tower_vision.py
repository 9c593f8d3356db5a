import json
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
import yaml
from live import ros_node
from typer.testing import CliRunner

pytest.importorskip("mujoco")

from contract_gateway.cli.jenga import app
from contract_gateway.config import CONFIGS
from contract_gateway.jenga import board
from contract_gateway.jenga.geometry import LENGTH
from contract_gateway.jenga.scene import Scene
from contract_gateway.jenga.state import CAMERA, EMPTY, OCCUPIED, UNKNOWN, TowerState
from contract_gateway.jenga.vision import TowerReader


@pytest.fixture(scope="module")
def seen():
    """A tower with gaps, its picture, and its picture from a camera that was knocked."""
    with closing(Scene(2, "near_collapse")) as scene:
        picture = scene.render(CAMERA)
        scene.knock(CAMERA, 3)
        return scene.tower, picture, scene.render(CAMERA)


def read(picture, reader=None):
    estimate = (reader or TowerReader()).read(picture)
    assert not estimate.problem
    return TowerState.unpack(np.array(estimate.values))


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (225, 170, 145)], ids=["dark", "glare", "finger"])
def test_a_covered_slot_is_unknown_and_a_gap_is_empty(seen, colour):
    tower, picture, _ = seen
    end = board.locate(picture, None).project(tower.blocks()[7, 1] + np.array([0, LENGTH / 2, 0]))
    expected = np.where(tower.present, OCCUPIED, EMPTY)
    assert (expected == EMPTY).any()
    expected[7, 1] = UNKNOWN
    covered = cv2.circle(picture.copy(), np.rint(end).astype(int), 12, colour, -1)
    assert read(covered).slots.tolist() == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("hidden", "problem"), [(np.s_[270:], "markers"), (np.s_[:190, 150:330], "block ends"), (np.s_[:], "markers")]
)
def test_a_picture_that_does_not_show_enough_is_no_evidence(seen, hidden, problem):
    picture = seen[1].copy()
    picture[hidden] = 0
    estimate = TowerReader().read(picture)
    assert problem in estimate.problem and not estimate.values


def test_the_markers_bring_back_the_frame_after_the_camera_is_knocked(seen):
    _, picture, knocked = seen
    reader = TowerReader()
    before = read(picture, reader)
    for _ in range(15):
        reader.read(knocked)
    assert read(knocked, reader).face == pytest.approx(before.face, abs=1.5)


def test_a_target_is_forgotten_once_another_tower_has_stood_there_for_two_seconds(seen):
    picture = seen[1]
    for seed in range(4):
        reader = TowerReader()
        with closing(Scene(seed, "loose")) as scene:
            assert not reader.read(scene.render(CAMERA), 100.0).problem
        estimates = [reader.read(picture, 100 + step / 2) for step in range(1, 7)]
        assert estimates[-1].values == pytest.approx(TowerReader().read(picture).values, abs=0.5)


def test_photographs_are_validated_against_what_the_operator_built(seen, tmp_path):
    tower, picture, _ = seen
    large = cv2.GaussianBlur(cv2.resize(picture, (1280, 960)), (0, 0), 1.5)
    cv2.imwrite(str(tmp_path / "a.jpg"), large[..., ::-1])
    right = {"picture": "a.jpg", "target": list(tower.target), "gaps": np.argwhere(~tower.present).tolist()}
    right["lean"] = read(picture).lean.tolist()
    wrong = [right | change for change in ({"gaps": []}, {"target": [0, 0]}, {"lean": [3, 0]})]
    (tmp_path / "truths.yaml").write_text(yaml.safe_dump([right, *wrong]))
    result = CliRunner().invoke(app, ["validate", str(tmp_path / "truths.yaml"), "--json"])
    faults = [" ".join(each["faults"]) for each in json.loads(result.stdout)["reconstructions"]]
    assert result.exit_code == 1 and faults[0] == ""
    assert "read as empty" in faults[1] and "target" in faults[2] and "lean" in faults[3]


def test_the_node_reads_the_tower_from_any_camera_topic(seen, tmp_path, domain):
    pytest.importorskip("rclpy")
    import sys

    from sensor_msgs.msg import CompressedImage

    from contract_gateway.contract.images import to_jpeg
    from contract_gateway.contract.messages import Estimated
    from contract_gateway.processes import Process
    from contract_gateway.supervisor import Supervisor

    tower, picture, _ = seen
    config = yaml.safe_load((CONFIGS / "jenga.yaml").read_text())
    config["cameras"] = {"side": {"topic": "/usb_cam/compressed", "size": [480, 360]}}
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(config))
    command = (sys.executable, "-m", "contract_gateway.nodes.tower", str(tmp_path / "robot.yaml"))
    heard, give_up = [], time.monotonic() + 90
    with Supervisor([Process("tower", command)]), ros_node() as shell:
        camera = shell.node.create_publisher(CompressedImage, "/usb_cam/compressed", 1)
        shell.subscribe("/jenga/tower", Estimated, heard.append, 1)
        while not heard and time.monotonic() < give_up:
            camera.publish(CompressedImage(format="jpeg", data=to_jpeg(picture, 95).tobytes()))
            shell.spin(0.2)
    state = TowerState.unpack(np.array(heard[0].estimate.values))
    assert (state.layer[0], state.slot[0]) == tower.target
