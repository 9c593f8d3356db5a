"""Configs as people write them."""

import json

import pytest
import toy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scene import NAMES

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal

SIM = (CONFIGS / "sim.yaml").read_text()


def read(tmp_path, content):
    path = tmp_path / "my arm.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Robot.from_config(load_config(path))


@pytest.mark.parametrize(
    "content",
    [
        SIM.replace("\n", "\r\n"),
        SIM.encode("utf-8-sig"),
        SIM.encode("utf-16"),
        SIM.replace("rate: 30", "rate: 30.0"),
        SIM.replace("rate: 30", "rate: 3e1"),
        SIM.replace("rate: 30", 'rate: "30"'),
        f"---\n{SIM}\n# café\npolicy:\n  # source: later\n",
    ],
)
def test_a_config_as_editors_save_it_reads_the_same(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, SIM)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (SIM.replace("cameras:", "camras:"), "`camras`.*Did you mean `cameras`"),
        (SIM.replace("size:", "szie:"), "`szie`.*cameras.*Did you mean `size`"),
        (SIM + "threshold: 9\n", "unknown field `threshold`"),
        (SIM + "rate: 60\n", "`rate` is given twice"),
        (SIM.replace("rate: 30", "rate: 0"), r"\$.rate"),
        (SIM.replace("rate: 30", "rate: .nan"), r"\$.rate"),
        (SIM.replace("units: degrees", "units: degree"), "degrees, normalized, radians"),
        (SIM.replace("size: [160, 120]", "size: [0, 120]"), "size"),
        (SIM.replace("  top:", "\ttop:"), "not valid YAML"),
        (SIM.replace("  top:", "  joints:"), "Two channels are named `joints`"),
        (SIM.replace("/cameras/top", "cameras/top left"), "topic"),
        (SIM.replace("{range: [-1.91986, 1.91986]}", "{}"), "shoulder_pan needs `range`"),
        (SIM.replace("[-1.91986, 1.91986]", "[-110, 110]"), "range"),
        (SIM.replace("rest: -1.2", "rest: -2"), "outside its range"),
        (SIM.replace("commands\n", "commands\n        joints: [gripper]\n"), "must drive each of"),
        (SIM + "gate: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (SIM + "policy: {task: 2027-13-45}\n", "not valid YAML"),
        (SIM + "gate: " + "[" * 5000, "not valid YAML"),
        (SIM + "#" * 70000, "too large"),
        (SIM.encode() + b"# caf\xe9\n", "not valid YAML"),
        ("", "Expected `object`"),
    ],
    ids=range(21),
)
def test_a_mistake_is_named(tmp_path, content, words):
    with pytest.raises(Refusal, match=words):
        read(tmp_path, content)


def test_a_range_that_our_own_driver_would_ignore_is_refused(tmp_path):
    servo = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3000}
    (tmp_path / "arm.json").write_text(json.dumps({name: servo | {"id": n} for n, name in enumerate(NAMES, 1)}))
    with pytest.raises(Refusal, match="each `range` comes from"):
        Robot.from_config(load_config(toy.write_config(tmp_path, arm={"port": "none", "calibration": "arm.json"})))


def test_paths_count_from_the_config_and_may_have_a_tilde_or_spaces(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/a b")
    (tmp_path / "my policy.py").touch()
    policy = {"source": "my policy.py:Mine", "python": "~/env/bin/python"}
    config = load_config(toy.write_config(tmp_path, gate="my gates/a.gate", policy=policy))
    assert (config.gate, str(config.policy.python)) == (tmp_path / "my gates/a.gate", "/home/a b/env/bin/python")
    assert config.policy.source == f"{tmp_path}/my policy.py:Mine"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "package").mkdir()
    for source in ("package:Mine", "package.module:Mine", "openpi://127.0.0.1:8000"):
        assert load_config(tmp_path / "robot.yaml", source).policy.source == source


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(at=st.integers(0, len(SIM)), cut=st.integers(0, 12), text=st.text("{}[]:,-&*!?~<>|'\" \n0.ae", max_size=5))
def test_any_edit_gives_a_robot_or_a_refusal(tmp_path, at, cut, text):
    try:
        assert read(tmp_path, SIM[:at] + text + SIM[at + cut :]).schema.joints
    except Refusal as refusal:
        assert str(refusal)


def test_the_simulators_config_has_the_simulators_ranges_and_cameras(tmp_path):
    world = pytest.importorskip("contract_gateway.sim.world")
    robot = read(tmp_path, SIM)
    assert (robot.ranges, robot.sizes, list(robot.rest)) == (world.RANGES, world.CAMERAS, world.REST.tolist())
