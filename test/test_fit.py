"""`fit`, then `replay` and `inspect` of what it wrote, from the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest
import toy
from scene import NAMES

from contract_gateway.cli.main import main
from contract_gateway.recordings.gate_file import read_gate


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["contract-gateway", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def demos(toy_gate):
    return toy_gate.parent / "data"


def negated(states, actions):
    actions[30:, 2] *= -1
    return states, actions


def test_a_gate_passes_new_good_episodes_and_holds_a_negated_joint_at_once(cli, demos, tmp_path):
    status, out, _ = cli("fit", demos, "-o", "a.gate", "--episodes", "0-5,7")
    assert (status, "12.5% of good episodes" in out, "holds an hour" in out) == (0, True, True)
    status, out, _ = cli("replay", demos, "--gate", "a.gate", "--episodes", "6", "--json", "--expect-clean")
    clean = json.loads(out)["episodes"][0]
    assert (status, clean["index"], clean["steps"], clean["blocked_steps"], clean["blocks"]) == (0, 6, 90, 0, [])

    bad = toy.write_dataset(tmp_path / "bad", 1, change=negated, first=20)
    status, out, _ = cli("replay", bad, "--gate", "a.gate", "--json", "--expect-clean")
    (episode,) = json.loads(out)["episodes"]
    block = episode["blocks"][0]
    assert (status, block["start"], block["end"], block["channel"], episode["blocked_steps"]) == (
        1,
        30,
        90,
        NAMES[2],
        60,
    )
    assert json.loads(cli("inspect", "a.gate", "--json")[1])["fitted_on"][0]["episodes"] == [0, 1, 2, 3, 4, 5, 7]


def test_joints_are_matched_by_name_between_datasets(cli, toy_gate, tmp_path):
    names = [f"main_{name}" for name in NAMES[::-1]]
    other = toy.write_dataset(tmp_path / "other", 2, names, change=lambda s, a: (s[:, ::-1], a[:, ::-1]), first=20)
    assert cli("replay", other, "--gate", toy_gate, "--expect-clean")[0] == 0


def test_a_shadow_gate_says_so_and_a_gate_can_be_calibrated_on_other_runs(cli, demos, tmp_path):
    def aside(states, actions):
        return states + np.array([0, 0, 0, 0, 25.0, 0]), actions + np.array([0, 0, 0, 0, 25.0, 0])

    runs = [toy.write_dataset(tmp_path / f"runs{n}", 2, change=aside, first=20 + 2 * n) for n in range(3)]
    assert "SHADOW" in cli("fit", demos, "-o", "shadow.gate", "--shadow")[1]
    cli("fit", demos, "-o", "plain.gate")
    cli("fit", demos, "--calibrate-on", *runs[:2], "-o", "wide.gate")
    statuses = [
        cli("replay", runs[2], "--gate", f"{name}.gate", "--expect-clean")[0] for name in ("plain", "shadow", "wide")
    ]
    assert statuses == [1, 0, 0]
    origin = read_gate("wide.gate").provenance
    assert ([s.name for s in origin.fitted_on], [s.name for s in origin.calibrated_on]) == (
        ["data"],
        ["runs0", "runs1"],
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--episodes", "0-99"], "no episode 8-99"),
        (["--episodes", "5-2"], "like 0-14,17"),
        (["--episodes", "0-999999999"], "like 0-14,17"),
        (["--episodes", "3"], "at least 2"),
        (["--cameras", "side"], "no colour camera 'side'"),
        (["--false-block-rate", "0.01"], "at least 99 episodes"),
        (["--units", "radians"], "cannot be radians"),
        (["--calibration", "absent.json"], "absent.json"),
        (["--scorer", "absent"], "no scorer named"),
        (["-o", "absent/a.gate"], "no folder"),
        (["absent"], "absent"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(cli, demos, tmp_path, arguments, words):
    status, out, err = cli("fit", demos, "-o", "a.gate", *arguments)
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert words in err


def test_data_that_would_spoil_the_calibration_is_refused(cli, demos, tmp_path):
    assert "given twice" in cli("fit", demos, "--calibrate-on", demos, "-o", "a.gate")[2]
    slow = toy.write_dataset(tmp_path / "slow", 2, rate=15)
    assert "rate" in cli("fit", demos, slow, "-o", "a.gate")[2]
    holed = toy.write_dataset(tmp_path / "holed", 4, change=lambda s, a: (s, np.where(np.arange(6) == 1, np.nan, a)))
    assert "Episode 2 of" in cli("fit", holed, "--episodes", "2,3", "-o", "a.gate")[2]


def test_a_gate_for_another_schema_is_refused(cli, toy_gate, tmp_path):
    two_arms = [f"{side}_{name}" for side in ("left", "right") for name in NAMES]
    other = toy.write_dataset(tmp_path / "other", 4, two_arms, change=lambda s, a: (np.tile(s, 2), np.tile(a, 2)))
    status, _, err = cli("replay", other, "--gate", toy_gate)
    assert (status, "joints" in err, "left_gripper" in err) == (2, True, True)
    assert cli("fit", other, "-o", "two.gate", "--units", "degrees")[0] == 0
    assert len(read_gate("two.gate").model.limits.workspace.arms) == 2
    assert cli("replay", other, "--gate", "two.gate", "--expect-clean")[0] == 0


def test_missing_videos_are_named_and_never_dropped_silently(cli, data):
    status, _, err = cli("fit", data / "robby-chess/v1", "-o", "a.gate")
    assert (status, "wrist" in err, "--cameras none" in err) == (2, True, True)
    assert cli("fit", data / "robby-chess/v1", "-o", "a.gate", "--cameras", "none")[0] == 0
    assert cli("replay", data / "robby-chess/v1", "--gate", "a.gate", "--expect-clean")[0] == 0


def test_the_offline_commands_import_no_ros_torch_or_lerobot(demos, tmp_path):
    for command in (["fit", demos, "-o"], ["replay", demos, "--gate"], ["inspect"]):
        arguments = [sys.executable, "-X", "importtime", "-m", "contract_gateway", *command, tmp_path / "a.gate"]
        done = subprocess.run(arguments, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "numpy" in imported
        assert not imported & {"rclpy", "torch", "lerobot", "mujoco"}
