"""From an empty folder to a gated policy, with LeRobot's commands and ours, on an emulated bus."""

import json
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml

pytest.importorskip("lerobot")
pytest.importorskip("rclpy")

from checkpoints import SMALL, save_checkpoint
from emulated import emulated
from leading import PLUGIN, goals, leader, lerobot, recording, torque_drops
from live import cli, ros_node

from contract_gateway.config import Link, PolicySection, load_config
from contract_gateway.hardware.calibration import RADIANS_PER_TICK
from contract_gateway.lerobot_plugin.evidence import read_frames
from contract_gateway.nodes.watcher import Watcher
from contract_gateway.policies.consumer import consume
from contract_gateway.policies.loading import load_policy
from contract_gateway.processes import processes
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.sim.servo_bus import CENTRE
from contract_gateway.supervisor import Supervisor

EPISODES = 5
RADIUS = 0.04  # radians: so small a motion that seconds of training give a policy that the gate can certify
PATIENCE = 240


def ticks(degrees):
    return np.radians(degrees) / RADIANS_PER_TICK + CENTRE


def share_among(values, others):
    """Of these goals in ticks, allowing for rounding to a whole one."""
    return np.mean(np.abs(np.subtract.outer(values, others)).min(axis=1) <= 1)


def init(bench):
    """The config that `init` writes, with what a machine that shares its cores needs on top."""
    path, video = bench.config.with_name("first.yaml"), bench.settings["cameras"]["top"]["device"]
    hardware = ["--calibration", bench.calibration, "--port", bench.bus.port, "--camera", f"top={video}"]
    assert cli("init", *hardware, "-o", path).returncode == 0
    config = yaml.safe_load(path.read_text())
    config["arms"][0]["max_age"] = 0.5
    config["cameras"]["top"] |= {"size": [160, 120], "resize": [32, 24], "max_age": 0.5}
    bench.configure(**config)


def record(bench, data):
    robot = [PLUGIN, "--robot.type=contract_gateway", "--robot.driver=teleoperation"]
    with Supervisor(processes(bench.config, teleoperation=True)), leader(data.parent, RADIUS) as teleop:
        command = [Path(sys.executable).with_name("lerobot-record"), *robot, *teleop, *recording(data, EPISODES, 2)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr[-4000:]


def train(data, output):
    policy = SMALL["act"] | {"optimizer_lr": 3e-3, "pretrained_backbone_weights": None, "push_to_hub": False}
    lerobot(
        "train",
        *("--policy.type=act", "--policy.device=cpu", "--trackio.enable=false"),
        *(f"--policy.{key}={json.dumps(value)}" for key, value in policy.items()),
        *("--steps=30", "--batch_size=8", "--num_workers=0"),
        *("--dataset.repo_id=me/pick", f"--dataset.root={data}", f"--output_dir={output}"),
    )


def test_record_train_fit_and_run(domain, tmp_path):
    data, output, gate = tmp_path / "pick", tmp_path / "act", tmp_path / "pick.gate"
    with emulated(tmp_path, videos=["top"]) as bench:
        bus = bench.bus
        init(bench)
        record(bench, data)
        dataset = Dataset(data)
        assert dataset.indices == tuple(range(EPISODES))
        for index in dataset.indices:
            actions, frames = dataset.episode(index).actions, read_frames(data, index)
            assert np.allclose(actions, [frame.action for frame in frames])
            assert share_among(ticks(actions[:, 0]), goals(bus, "shoulder_pan")) > 0.9

        train(data, output)
        binding = ["--units", "degrees", "--calibration", bench.calibration]
        fitted = cli("fit", data, "-o", gate, *binding, "--episodes", f"0-{EPISODES - 1}")  # even if load marked some
        assert fitted.returncode == 0, fitted.stderr

        python = tmp_path / "other-python"
        python.write_text(f'#!/bin/sh\ntouch "$0.used"\nexec {shlex.quote(sys.executable)} "$@"\n')
        python.chmod(0o755)
        bench.configure(policy={"python": str(python)})
        start = time.monotonic()
        with ros_node() as shell, Supervisor(processes(bench.config, str(output), gate)) as supervisor:
            watcher = Watcher(shell, load_config(bench.config).arms[0])

            def certified():
                return [d for d in watcher.decisions if d.outcome != "hold" and d.proposal and d.scores]

            watcher.until(lambda: watcher.proposals or supervisor.running["policy"].poll() is not None, PATIENCE)
            assert watcher.proposals
            watcher.until(lambda: len(certified()) >= 30 or watcher.decisions[-1].latched, 30)
            assert len(certified()) >= 30, watcher.decisions[-1]
            assert python.with_suffix(".used").exists()
            assert {proposal.shape for _, proposal in watcher.proposals} == {(20, 6)}
            assert all(set(d.certificates.values()) == {"safe"} and not d.shadow for d in certified())
            supervisor.running["policy"].terminate()
            assert watcher.until(lambda: supervisor.running["policy"].poll() is not None, PATIENCE)
            watcher.watch(0.2)
            written = goals(bus, "shoulder_pan", start)
            assert len(set(written)) > 1
            assert share_among(ticks([d.command[0] for d in certified()]), written) > 0.9
            assert share_among(written, ticks([d.command[0] for d in watcher.decisions if d.command])) > 0.9

            folder = save_checkpoint(tmp_path / "diffusion", "diffusion", data, ["top"], use_group_norm=True)
            diffusion, stop = load_policy(PolicySection(source=str(folder))), threading.Event()
            assert cli("reset").returncode == 0
            watcher.watch(0.2)
            watcher.proposals.clear()
            watcher.decisions.clear()
            with ThreadPoolExecutor(1) as pool:
                running = pool.submit(consume, diffusion, Link(), stop)
                judged = watcher.until(lambda: any(d.scores for d in watcher.decisions) or running.done(), PATIENCE)
                stop.set()
                running.result()
            assert judged and {proposal.shape for _, proposal in watcher.proposals} == {(12, 6)}
        assert all(bus.torque) and not torque_drops(bus)
