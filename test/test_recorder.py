"""The recorder beside the real gateway, gate and policy processes. Only the arm and its camera are made up."""

import os
import resource
import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import bags
import msgspec
import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from live import children, ros_node
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Float64MultiArray, String, UInt8MultiArray

from contract_gateway.config import CONFIGS
from contract_gateway.evaluation.replay_job import report_run
from contract_gateway.evaluation.sabotage import Tripwire
from contract_gateway.nodes.operator import call
from contract_gateway.nodes.shell import image_message
from contract_gateway.nodes.watcher import Watcher
from contract_gateway.processes import processes
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.bag_episodes import open_recording
from contract_gateway.recordings.flight import PREFIX, locate
from contract_gateway.recordings.gate_file import write_gate
from contract_gateway.supervisor import Supervisor

PATIENCE = 60.0
TYPES = {kind.__name__: kind for kind in (CompressedImage, Float64MultiArray, String, UInt8MultiArray)}


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """With a scorer that runs as a user's own does, in a process."""
    folder = tmp_path_factory.mktemp("gate")
    plain = bags.gate_file(folder / "plain.gate", shadow=True)
    model = replace(plain.model, scorers=(*plain.model.scorers, Tripwire(plain.model.layout, {})))
    model.lock(msgspec.structs.replace(plain.model.calibration, scales={**plain.model.scales, Tripwire.name: 1.0}))
    return write_gate(folder / "sweep.gate", model, plain.provenance)


class Bench:
    def __init__(self, shell, nodes):
        self.shell, self.nodes, self.watcher = shell, nodes, Watcher(shell, bags.SIM.arms[0])
        self.recorder, self.said, self._frames = nodes.running["recorder"].pid, [], 0
        self._states = shell.node.create_publisher(JointState, bags.STATES, 1)
        self._camera = shell.node.create_publisher(Image, bags.WRIST, 1)
        shell.node.create_timer(1 / 30, self._sense)
        shell.node.create_subscription(DiagnosticArray, "/diagnostics", lambda m: self.said.extend(m.status), 50)

    def _sense(self):
        pose = self.watcher.commands[-1][1] if self.watcher.commands else bags.UNITS.to_radians(bags.sweep([0])[0])
        self._states.publish(JointState(name=bags.JOINTS, position=pose.tolist()))
        self._frames += 1
        self._camera.publish(image_message(bags.picture(self._frames), self.shell.stamp()))

    def decides(self, condition, times=1, attended=True):
        """Waits for so many new decisions like this. An attendant resets what a busy machine's holds have latched."""
        decisions, seen = self.watcher.decisions, len(self.watcher.decisions)

        def met():
            if sum(map(condition, decisions[seen:])) >= times:
                return True
            if attended and decisions and decisions[-1].latched:
                call(self.shell, "reset")
            return False

        assert self.watcher.until(met, PATIENCE), decisions[-1:]

    def moves(self, steps=10):
        self.decides(lambda decision: decision.outcome != "hold", steps)

    def recorder_says(self, words):
        self.said.clear()
        assert self.watcher.until(lambda: any("recorder" in s.name and words in s.message for s in self.said), PATIENCE)


@contextmanager
def bench(folder, gate):
    config = yaml.safe_load((CONFIGS / "sim.yaml").read_text())
    del config["sim"], config["cameras"]["top"]
    config |= {"console": {"enabled": False}, "recorder": {"frames": True}}
    config["arms"][0]["max_age"] = config["cameras"]["wrist"]["max_age"] = 1.0
    (folder / "robot.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    with (
        ros_node() as shell,
        Supervisor(processes(folder / "robot.yaml", f"{bags.__file__}:Sweep", gate.path)) as nodes,
    ):
        running = Bench(shell, nodes)
        running.recorder_says("recording to")
        running.moves()
        yield running


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def timed_out(decision):
    return any("missed its deadline" in score.failure for score in decision.scores)


def test_a_live_run_with_a_scorer_time_out_and_a_hung_disk_replays_to_identical_decisions(domain, gate, tmp_path):
    with bench(tmp_path, gate) as live:
        with frozen(*children(live.nodes.running["gate"].pid)):
            live.decides(timed_out)
        live.moves()
        with frozen(live.recorder):  # as in a write that does not return
            live.moves(20)
        call(live.shell, "stop")
        live.decides(lambda decision: decision.latched, attended=False)
        seen = list(live.watcher.decisions)
        assert live.watcher.until(lambda: whole_until(seen[-1].time), PATIENCE)
        live.nodes.running["recorder"].kill()
    result = report_run("last_run", gate.path, tmp_path / "report.html")
    # The kill may cut off what its last steps consumed. Every step before those must be replayed, and none may differ.
    fidelity, due = result.recorded, sum(decision.time <= seen[-1].time for decision in recorded())
    assert fidelity.steps - fidelity.unreplayed_steps == fidelity.identical_steps >= due >= len(seen), result.notes
    by_time = {decision.time: decision for decision in recorded()}
    assert [by_time[decision.time] for decision in seen] == seen and any(map(timed_out, seen))
    assert any(moment.frames for moment in open_recording(locate("last_run")).moments(["wrist"], frames=True))
    assert Bag(locate("last_run")).topics()[PREFIX + bags.COMMANDS][1] >= 20


def whole_until(when):
    """Read while the recorder runs. What it missed while it was frozen may come seconds late."""
    moments = [moment for moment in open_recording(locate("last_run")).moments() if moment.now <= when]
    return moments[-1].now == when and not any(moment.incomplete for moment in moments)


def recorded():
    return [moment.recorded for moment in open_recording(locate("last_run")).moments()]


def test_a_full_disk_is_reported_and_a_played_recording_moves_nothing(domain, gate, tmp_path):
    with bench(tmp_path, gate) as live:
        limits = resource.prlimit(live.recorder, resource.RLIMIT_FSIZE)
        resource.prlimit(live.recorder, resource.RLIMIT_FSIZE, (1, limits[1]))
        live.recorder_says("were not recorded")
        live.moves(20)
        resource.prlimit(live.recorder, resource.RLIMIT_FSIZE, limits)
        live.moves()

        # What `ros2 bag play` does: every message, on the topic and with the type that the bag gives it.
        bag, node, watcher = Bag(locate("last_run")), live.shell.node, live.watcher
        players = {
            name: node.create_publisher(TYPES[kind.rpartition("/")[2]], name, 10)
            for name, (kind, _) in bag.topics().items()
        }
        call(live.shell, "stop")
        live.decides(lambda decision: decision.latched, 3, attended=False)
        since = time.monotonic()
        for topic, _, _, raw in bag.messages():
            players[topic].publish(raw)
        live.decides(lambda decision: decision.time > since, 10, attended=False)
        held = bags.UNITS.to_radians(watcher.decisions[-1].command)
        got = [command for arrived, command in watcher.commands if arrived > since]
        assert (
            got and np.allclose(got, held) and not any(player.get_subscription_count() for player in players.values())
        )
        live.moves()

        node.create_publisher(Float64MultiArray, bags.COMMANDS, 1)  # as if it were played with its topics renamed
        live.decides(lambda decision: decision.latched and decision.certificates["exclusive"] == "unsafe")
        assert not call(live.shell, "reset")[0]
    assert "were lost" in " ".join(report_run("last_run", gate.path, tmp_path / "report.html").notes)
