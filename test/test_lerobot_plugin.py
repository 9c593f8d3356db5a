"""LeRobot's own commands through a running gateway, and around a wrapped follower, on an emulated bus."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

pytest.importorskip("lerobot")

from checkpoints import save_checkpoint
from emulated import emulated
from leading import PLUGIN, goals, leader, lerobot, recording, stirring, torque_drops, wait_for

from contract_gateway.fitting import fit_gate
from contract_gateway.hardware.calibration import read_calibration
from contract_gateway.latch_file import LatchFile
from contract_gateway.lerobot_plugin import evidence
from contract_gateway.lerobot_plugin.gated import Gated, GatedConfig
from contract_gateway.lerobot_plugin.robot import ContractGateway, ContractGatewayConfig
from contract_gateway.processes import processes
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.dataset_info import SO_JOINTS
from contract_gateway.recordings.dataset_writer import DatasetWriter
from contract_gateway.supervisor import Supervisor
from safety_gate import causes, latch
from safety_gate.errors import Refusal

KEYS = [f"{joint}.pos" for joint in SO_JOINTS]


def robot(driver):
    return [PLUGIN, "--robot.type=contract_gateway", f"--robot.driver={driver}"]


@pytest.fixture
def keyboard(monkeypatch):
    """What the arrow keys set in lerobot-record."""
    events = {"exit_early": False, "rerecord_episode": False, "stop_recording": False}
    monkeypatch.setattr("lerobot.scripts.lerobot_record.init_keyboard_listener", lambda **_: (None, events))
    return events


@pytest.fixture
def at_frame(monkeypatch):
    """Calls to make as the recording's nth frame is stored, counted over all episodes."""
    from lerobot.datasets.dataset_writer import DatasetWriter

    calls, stored, add = {}, [], DatasetWriter.add_frame

    def counted(writer, frame):
        add(writer, frame)
        stored.append(frame["action"])
        calls.pop(len(stored), lambda: None)()

    monkeypatch.setattr(DatasetWriter, "add_frame", counted)
    return calls


def test_a_recording_survives_a_fault_a_retake_and_a_resume_then_replays(domain, tmp_path, keyboard, at_frame):
    pytest.importorskip("rclpy")
    data = tmp_path / "pick"
    with (
        emulated(tmp_path, videos=["top"], mode="teleoperation") as bench,
        Supervisor(processes(bench.config)),
        leader(tmp_path) as teleop,
    ):
        bus = bench.bus
        at_frame |= {
            10: lambda: keyboard.update(exit_early=True, rerecord_episode=True),
            15: lambda: setattr(bus, "silent", True),
            40: lambda: setattr(bus, "silent", False),
            70: lambda: keyboard.update(exit_early=True),
            85: lambda: keyboard.update(exit_early=True),
        }
        wait_for(_answers)
        lerobot("record", *robot("teleoperation"), *teleop, *recording(data, 1, 60))
        lerobot("record", *robot("teleoperation"), *teleop, *recording(data, 1, 60), "--resume=true")

        start = time.monotonic()
        lerobot("teleoperate", *robot("teleoperation"), *teleop, "--teleop_time_s=1")
        assert np.ptp(goals(bus, "shoulder_pan", start)) > 10
        start = time.monotonic()
        source = ["--dataset.repo_id=me/pick", f"--dataset.root={data}", "--dataset.episode=0", "--play_sounds=false"]
        lerobot("replay", *robot("replay"), *source)
        assert np.ptp(goals(bus, "shoulder_pan", start)) > 10
        with pytest.raises(Refusal, match="units: the robot has degrees"):
            ContractGateway(ContractGatewayConfig(driver="teleoperation", units="normalized"))
        assert all(bus.torque) and not torque_drops(bus)

    dataset = Dataset(data)
    assert [dataset.length(index) for index in dataset.indices] == [60, 15]
    marked = evidence.marked_episodes(dataset)
    assert "misaligned" not in {mark.cause for marks in marked.values() for mark in marks}
    assert any(mark.channel == "joints" and mark.start <= 29 < mark.end for mark in marked[0])
    # The leader went on through the hold. What is stored is what the arm was told.
    held = evidence.read_frames(data, 0)[24:30]
    assert {frame.outcome for frame in held} == {"hold"} and np.ptp([frame.proposed for frame in held], 0).max() > 1
    assert np.ptp(dataset.episode(0).actions[24:30], 0).max() == 0
    assert held[0].channels["top"].age > 0


def _answers():
    try:
        return ContractGateway(ContractGatewayConfig(driver="teleoperation"))
    except Refusal:
        return None


@pytest.mark.parametrize("driver", [None, "policy", "teleop"])
def test_the_plugin_must_be_told_who_drives(driver):
    with pytest.raises(Refusal, match="Say who drives"):
        ContractGateway(ContractGatewayConfig(driver=driver))


def test_a_rollout_cannot_pass_for_teleoperation(monkeypatch):
    monkeypatch.setattr("sys.argv", ["lerobot-rollout", "--policy.path=outputs/act"])
    with pytest.raises(Refusal, match="must be that folder"):
        ContractGateway(ContractGatewayConfig(driver="teleoperation"))


def test_without_a_gateway_the_plugin_says_how_to_start_one(domain):
    with pytest.raises(Refusal, match="contract-gateway run"):
        ContractGateway(ContractGatewayConfig(driver="teleoperation"))


def in_units(radians):
    """As the emulated follower reports them, with the gripper a little open."""
    return np.append(np.degrees(radians[:5]), 4.0)


def gate_and_checkpoint(folder, calibration):
    """A shadow gate for the stirring motion, and an ACT whose every action is that motion's mean pose."""
    import safetensors.numpy

    random = np.random.default_rng(0)
    with DatasetWriter(folder / "demos", SO_JOINTS, 30, {"top": (32, 24)}) as writer:
        for _ in range(6):
            path = [in_units(stirring(step / 30)) + random.normal(0, 0.1, 6) for step in range(63)]
            for state, action in zip(path[:-3], path[3:], strict=True):
                writer.add(state, action, {"top": random.integers(0, 256, (24, 32, 3), np.uint8)})
            writer.end_episode("stir")
    servos = read_calibration(calibration)
    fit_gate([folder / "demos"], folder / "stir.gate", cameras=(), units="degrees", calibration=servos, shadow=True)
    checkpoint = save_checkpoint(folder / "act", "act", folder / "demos", ["top"])
    weights = safetensors.numpy.load_file(checkpoint / "model.safetensors")
    weights |= {name: np.zeros_like(value) for name, value in weights.items() if "action_head" in name}
    safetensors.numpy.save_file(weights, checkpoint / "model.safetensors")
    return folder / "stir.gate", checkpoint


def test_a_rollout_is_gated_and_its_recording_stores_the_applied_action(domain, tmp_path):
    pytest.importorskip("rclpy")
    with emulated(tmp_path, videos=["top"]) as bench:
        bench.configure(cameras={"top": bench.settings["cameras"]["top"] | {"resize": [32, 24]}})
        gate, checkpoint = gate_and_checkpoint(tmp_path, bench.calibration)
        data = tmp_path / "runs"
        with Supervisor(processes(bench.config, gate=gate)):
            wait_for(_answers)
            options = [f"--policy.path={checkpoint}", "--strategy.type=episodic", "--return_to_initial_position=false"]
            lerobot("rollout", *robot(checkpoint), *options, *recording(data, 1, 2, "rollout_stir"))
        written = goals(bench.bus, "wrist_roll")
        assert all(bench.bus.torque) and not torque_drops(bench.bus)
    frames, actions = evidence.read_frames(data, 0), Dataset(data).episode(0).actions
    roll = [frame.proposed[4] for frame in frames]
    assert np.ptp(roll) < 1e-3  # the policy asked for one pose from the start, and the gate ramped in to it
    assert abs(actions[0, 4] - roll[0]) > 10 and np.abs(actions[:, 4] - roll[0]).min() < 0.01
    assert np.ptp(written) * 360 / 4095 == pytest.approx(np.ptp(actions[:, 4]), abs=1)


@contextmanager
def wrapped(bench, **settings):
    inner = {"type": "so101_follower", "port": bench.bus.port, "id": "follower"}
    inner["calibration_dir"] = str(bench.calibration.parent)
    with Gated(
        GatedConfig(**{"inner": inner, "driver": "teleoperation", "max_age": {"joints": 0.3}, **settings})
    ) as arm:
        yield arm


def drive(arm, pose, until):
    """Send one pose until the applied action satisfies `until`."""

    def step():
        arm.get_observation()
        return until(list(arm.send_action(dict(zip(KEYS, pose, strict=True))).values()))

    wait_for(step)


def test_a_wrapped_follower_keeps_its_torque_through_bad_actions_a_dead_bus_and_an_error(domain, tmp_path):
    pose = in_units(stirring(0.5))
    with emulated(tmp_path) as bench:
        bus = bench.bus
        with pytest.raises(ZeroDivisionError), wrapped(bench) as arm:
            drive(arm, pose, lambda applied: np.allclose(applied, pose))
            before = bus.goals
            drive(arm, [np.nan] * 6, lambda _: arm.last.cause and arm.last.cause.kind == "malformed")
            assert np.degrees(np.abs(bus.goals - before)).max() < 15
            bus.silent = True
            drive(arm, pose, lambda _: arm.last.fault and "cannot be read" in arm.last.fault.detail)
            bus.silent = False
            drive(
                arm, [*pose[:5], 7993], lambda applied: applied[5] == pytest.approx(100) or arm.last.outcome == "hold"
            )
            drive(arm, pose, lambda applied: np.allclose(applied, pose))
            raise ZeroDivisionError
        assert max(goals(bus, "gripper")) <= bus.calibration["gripper"]["range_max"]
        assert all(bus.torque) and not torque_drops(bus)


def test_a_wrapped_followers_latch_survives_a_restart_and_has_an_exit(domain, tmp_path):
    pose = in_units(stirring(0.3))
    with emulated(tmp_path) as bench:
        bus = bench.bus
        with wrapped(bench) as arm:
            arm.order("stop")
            for _ in range(5):
                drive(arm, pose, lambda _: True)
            assert arm.last.cause.kind == "stopped" and not goals(bus, "shoulder_pan")
        with pytest.raises(Refusal, match=r"stopped by the operator.*--robot\.unlatch=reset"), wrapped(bench):
            pass
        with wrapped(bench, unlatch="reset", release=True) as arm:
            drive(arm, pose, lambda applied: np.allclose(applied, pose))
            assert not torque_drops(bus)
        assert not any(bus.torque)
        folded = bus.calibration["shoulder_lift"]["range_min"]
        assert goals(bus, "shoulder_lift")[-1] == pytest.approx(folded, abs=30)


def test_a_wrapped_follower_that_was_moved_without_power_is_not_pulled_back(domain, tmp_path):
    pose = in_units(stirring(0.3))
    with emulated(tmp_path) as bench:
        bus, pan = bench.bus, bench.bus.servos["shoulder_pan"]
        with wrapped(bench) as arm:
            drive(arm, pose, lambda applied: np.allclose(applied, pose))
            arm.order("stop")
            bus.silent = True
            drive(arm, pose, lambda _: arm.last.fault and "cannot be read" in arm.last.fault.detail)
            bus.power_cycle()
            pan["goal"], bus.silent = 2900, False
            drive(arm, pose, lambda _: not arm.last.fault)
            time.sleep(0.3)
            assert not any(bus.torque)
        with wrapped(bench, unlatch="reset"):
            assert pan["goal"] == pytest.approx(pan["position"], abs=60) and pan["goal"] < 2800 and all(bus.torque)


def test_a_wrapped_follower_takes_a_policy_only_behind_a_gate(domain, tmp_path):
    with emulated(tmp_path) as bench:
        gate, checkpoint = gate_and_checkpoint(tmp_path, bench.calibration)
        with pytest.raises(Refusal, match="only behind a locked gate"), wrapped(bench, driver=str(checkpoint)):
            pass
        with pytest.raises(Refusal, match="needs top"), wrapped(bench, driver=str(checkpoint), gate=gate):
            pass
        with pytest.raises(Refusal, match="not a LeRobot robot's options"), wrapped(bench, inner={"type": "so999"}):
            pass
        assert not bench.bus.log


def test_a_long_save_between_a_policys_episodes_does_not_latch(domain, tmp_path, monkeypatch, keyboard):
    from lerobot.datasets.dataset_writer import DatasetWriter as Writer

    save = Writer.save_episode
    monkeypatch.setattr(latch, "RESUME_WITHIN", 1.5)
    monkeypatch.setattr(Writer, "save_episode", lambda *a, **k: (threading.Event().wait(2), save(*a, **k)))
    with emulated(tmp_path) as bench, leader(tmp_path) as teleop:
        gate, _ = gate_and_checkpoint(tmp_path, bench.calibration)
        inner = f"{{type: so101_follower, port: {bench.bus.port}, id: follower, calibration_dir: {tmp_path}}}"
        options = ["--robot.type=gated", f"--robot.inner={inner}", f"--robot.gate={gate}", "--robot.driver=replay"]
        lerobot("record", PLUGIN, *options, "--robot.max_age={joints: 0.3}", *teleop, *recording(tmp_path / "d", 2, 1))
        assert all(bench.bus.torque) and not torque_drops(bench.bus)
    assert Dataset(tmp_path / "d").indices == (0, 1)
    assert {frame.outcome for frame in evidence.read_frames(tmp_path / "d", 1)} - {"hold"}


def test_a_reset_phase_with_no_actions_does_not_latch(domain, tmp_path, monkeypatch):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    monkeypatch.setattr(latch, "RESUME_WITHIN", 2)
    pose, vector = in_units(stirring(0)), {"dtype": "float32", "shape": (6,), "names": KEYS}
    dataset = LeRobotDataset.create("me/d", 30, {"observation.state": vector, "action": vector}, tmp_path / "d")
    with emulated(tmp_path) as bench:
        gate, _ = gate_and_checkpoint(tmp_path, bench.calibration)
        with wrapped(bench, driver="replay", gate=gate) as arm:
            drive(arm, pose, lambda _: arm.last.outcome != "hold")
            step = {"observation.state": np.float32(arm.last.state), "action": np.float32(arm.last.action)}
            dataset.add_frame(step | {"task": "stir"})
            end = time.monotonic() + 2.5
            wait_for(lambda: arm.get_observation() and time.monotonic() > end)
            drive(arm, pose, lambda _: arm.last.outcome != "hold")


def test_recover_takes_a_latched_follower_to_its_start_pose(domain, tmp_path):
    start = in_units(stirring(0))
    with emulated(tmp_path) as bench:
        gate, _ = gate_and_checkpoint(tmp_path, bench.calibration)
        with wrapped(bench, driver="replay", gate=gate) as arm:
            drive(arm, in_units(stirring(1)), lambda applied: applied[4] > start[4] + 20)
        LatchFile(simulated=False).store(causes.overload(["wrist_roll"]))
        with wrapped(bench, driver="replay", gate=gate, unlatch="recover") as arm:
            assert np.degrees(bench.bus.goals[:5]) == pytest.approx(start[:5], abs=1)
            drive(arm, start, lambda _: arm.last.outcome != "hold")
        assert not torque_drops(bench.bus)
