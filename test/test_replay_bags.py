import json
import os
import tracemalloc
from dataclasses import replace
from pathlib import Path

import bags
import msgspec
import numpy as np
import pytest
from bags import COMMANDS, STATES, WRIST, demonstration, plain_bag
from live import cli

from contract_gateway.config import CONFIGS, Command, Estimator
from contract_gateway.contract.messages import Estimated
from contract_gateway.evaluation import fleet
from contract_gateway.evaluation.replay import replay
from contract_gateway.evaluation.replay_job import Job, replay_job
from contract_gateway.fitting import fit_gate
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.bag_episodes import open_recording
from contract_gateway.recordings.bag_writer import BagWriter
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.export import export
from contract_gateway.recordings.selection import Selection
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate

SIM = str(CONFIGS / "sim.yaml")
TWO = [demonstration(0), demonstration(1)]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return bags.gate_file(tmp_path_factory.mktemp("gate") / "sweep.gate")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return plain_bag(tmp_path_factory.mktemp("bags") / "clean", TWO, jitter=0.008)


def holds(bag, gate, **options):
    result = replay_job(Job(str(bag), str(gate.path), **options))
    return [[(b.cause, b.channel, b.start, b.end) for b in episode.blocks] for episode in result.episodes]


def rewritten(source, folder, change):
    """`change` turns each (topic, type, time, bytes) into a list of them."""
    with BagWriter(folder) as bag:
        for message in Bag(source).messages():
            for each in change(*message):
                bag.write(*each)
    return folder


def test_a_real_dataset_with_jitter_and_drops_is_held_only_where_a_gap_is_too_long(data, tmp_path):
    path = data / "robby-chess" / "v5"
    gate = fit_gate([path], tmp_path / "chess.gate", episodes=range(12), cameras=())
    episodes = [Dataset(path).episode(index) for index in range(4)]
    gaps = {(STATES, 0): range(50, 51), (COMMANDS, 0): range(90, 91), (STATES, 1): range(100, 110)}
    gaps |= {(COMMANDS, 2): range(100, 115), (WRIST, 3): range(100, 115)}
    bag = plain_bag(tmp_path / "bag", episodes, 0.008, lambda t, i, step: step in gaps.get((t, i), ()), camera=True)
    assert holds(bag, gate, config=SIM) == [
        [],
        [("stale", "joints", 102, 111)],
        [("waiting", "", 103, 115)],
        [("stale", "wrist", 105, 116)],
    ]


@pytest.mark.parametrize("config", [None, SIM])
def test_a_pause_in_the_commands_ends_an_episode_and_each_command_is_one_step(clean, gate, config):
    result = replay_job(Job(str(clean), str(gate.path), config=config))
    assert [(episode.steps, episode.blocks) for episode in result.episodes] == [(150, []), (150, [])]
    assert ("nominal ranges" in " ".join(result.notes)) == (config is None)


def test_with_no_config_other_names_and_units_are_worked_out(gate, tmp_path):
    topics = {STATES: "/joint_states", COMMANDS: "/arm_controller/commands"}
    bag = plain_bag(tmp_path / "bag", TWO, names=[f"{j}_joint" for j in bags.JOINTS], convert=np.array, topics=topics)
    assert holds(bag, gate) == [[], []]
    with pytest.raises(Refusal, match=f"no sensor_msgs/msg/JointState on {STATES}. Topics of that type: /joint_states"):
        holds(bag, gate, config=SIM)


def test_a_recording_that_was_paused_between_episodes_is_clean(gate, tmp_path):
    assert holds(plain_bag(tmp_path / "bag", TWO, drop=lambda topic, index, step: step < 0), gate) == [[], []]


def test_a_lost_command_is_filled_in_and_makes_no_jump(tmp_path):
    bag = plain_bag(tmp_path / "bag", TWO, drop=lambda topic, index, step: topic == COMMANDS and step in (1, 40, 41))
    assert np.allclose(Selection.of(bag, config=bags.CONFIG).episode(1).actions, TWO[1].actions, atol=0.03)


def test_two_arms_topics_are_not_guessed_between(clean, gate, tmp_path):
    bag = rewritten(clean, tmp_path / "bag", lambda topic, *rest: [(f"/{side}{topic}", *rest) for side in "ab"])
    with pytest.raises(Refusal, match=r"joint states on /a/.* and /b/.*Pass --config"):
        holds(bag, gate)


def test_commands_faster_than_the_gate_are_thinned_to_its_rate(clean, gate, tmp_path):
    def thrice(topic, kind, time, raw):
        return [(topic, kind, time + n * 11_111_111, raw) for n in range(3 if topic == COMMANDS else 1)]

    result = replay_job(Job(str(rewritten(clean, tmp_path / "bag", thrice)), str(gate.path)))
    assert all(abs(episode.steps - 150) <= 2 for episode in result.episodes)


def test_trajectories_and_a_gripper_on_its_own_topic_make_one_command(clean, tmp_path):
    kind = "trajectory_msgs/msg/JointTrajectory"

    def split(topic, old, time, raw):
        if topic != COMMANDS:
            return [(topic, old, time, raw)]
        values = cdr.decode(old, raw).data
        arm = {"joint_names": bags.JOINTS[4::-1], "points": [{"positions": values[4::-1]}]}
        return [("/jaw", old, time, cdr.encode(old, {"data": values[5:]})), ("/arm", kind, time, cdr.encode(kind, arm))]

    commands = (
        Command(topic="/arm", type="trajectory", joints=bags.JOINTS[:5]),
        Command(topic="/jaw", joints=("gripper",)),
    )
    config = msgspec.structs.replace(bags.CONFIG, arms=(msgspec.structs.replace(bags.SIM.arms[0], commands=commands),))
    episode = Selection.of(rewritten(clean, tmp_path / "bag", split), config=config).episode(1)
    assert np.allclose(episode.actions, TWO[1].actions) and np.allclose(episode.states, TWO[1].states)


def test_a_command_of_the_wrong_width_is_held_and_never_padded(clean, gate, tmp_path):
    def cut(topic, kind, time, raw):
        late = topic == COMMANDS and 0 <= time / 1e9 - bags.EPOCH - 2 < 1 / 30
        return [(topic, kind, time, cdr.encode(kind, {"data": [0.1] * 5}) if late else raw)]

    assert holds(rewritten(clean, tmp_path / "bag", cut), gate) == [[("malformed", "", 60, 61)], []]


def test_a_zero_stamp_and_a_power_cut_cost_only_their_own_messages(clean, gate, tmp_path):
    def zero(topic, kind, time, raw):
        return [(topic, kind, 0 if 0 <= time / 1e9 - bags.EPOCH - 2 < 1 / 30 else time, raw)]

    (file,) = Bag(rewritten(clean, tmp_path / "bag", zero)).files
    os.truncate(file, file.stat().st_size * 3 // 4)
    result = replay_job(Job(str(file), str(gate.path)))
    assert result.episodes[0].steps == 150 and 60 < result.episodes[1].steps < 90
    assert "cut off" in result.notes[0]


def test_a_long_bag_takes_no_more_memory(gate, tmp_path):
    def peak(steps):
        bag = plain_bag(tmp_path / str(steps), [demonstration(0, steps)], camera=True)
        tracemalloc.start()
        assert replay_job(Job(str(bag), str(gate.path), config=SIM)).episodes[0].steps == steps
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(900) < peak(150) + 1.5e6  # the frames between them are 43 MB, and their thumbnails 2.7


def test_a_public_bag_of_joint_states_alone_is_read_as_hand_guided(data):
    selection = Selection.of(data / "bags-abitobot" / "rosbag")
    episode = selection.episode(0)
    assert selection.schema.rate == 20 and len(episode.states) > 200
    assert "steps were held" in selection.dataset.notes[1]  # its wheels turn faster than any arm's joint
    assert np.array_equal(episode.states, episode.actions) and "no commands" in selection.dataset.notes[0]
    with pytest.raises(Refusal, match="no sensor_msgs/msg/JointState topic"):
        Selection.of(data / "bags-rosbag2" / "mcap" / "talker")


def test_a_gate_is_fitted_on_a_bag_and_calibrated_on_its_picked_runs(tmp_path):
    bag = plain_bag(tmp_path / "bag", [demonstration(seed) for seed in range(9)], jitter=0.005)
    options = "--config", SIM, "--cameras", "none", "--units", "degrees", "-o", tmp_path / "bag.gate"
    done = cli("fit", f"{bag}@0-4", "--calibrate-on", f"{bag}@5,7-8", *options)
    assert "bag (5 episodes, 750 steps)" in done.stdout and "bag (3 episodes, 450 steps)" in done.stdout, done.stderr
    with pytest.raises(Refusal, match="given twice"):
        fit_gate([bag], tmp_path / "twice.gate", calibrate_on=[Path(f"{bag}@3")])
    with pytest.raises(Refusal, match="is read in radians"):
        fit_gate([bag], tmp_path / "wrong.gate", units="degrees")


def test_an_exported_bag_loads_in_lerobot(tmp_path):
    lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    bag = plain_bag(tmp_path / "bag", [demonstration(0, 20), demonstration(1, 30)], camera=True)
    done = cli(
        "export", bag, "-o", tmp_path / "out", "--config", SIM, "--cameras", "wrist", "--task", "sweep", "--json"
    )
    assert [episode["steps"] for episode in json.loads(done.stdout)["episodes"]] == [20, 30], done.stderr
    item = lerobot.LeRobotDataset("local/out", root=tmp_path / "out", video_backend="pyav")[27]
    assert item["task"] == "sweep" and np.allclose(item["action"], demonstration(1, 30).actions[7], atol=1e-4)
    assert item["observation.images.wrist"][2].mean(0).argmax() == 7


def test_an_estimate_goes_from_a_bag_to_a_dataset_to_the_gate(clean, gate, tmp_path):
    def with_tower(topic, kind, time, raw):
        second = time / 1e9 - bags.EPOCH
        estimate = Estimate(problem="hidden.") if 2 <= second < 2.1 else Estimate((second, 7.0))
        extra = "/tower", cdr.BYTES, time, cdr.encode_bytes(msgspec.msgpack.encode(Estimated(time / 1e9, estimate)))
        return [(topic, kind, time, raw), *[extra] * (topic == STATES)]

    config = msgspec.structs.replace(bags.CONFIG, estimates={"tower": Estimator(topic="/tower", size=2)})
    export(open_recording(rewritten(clean, tmp_path / "bag", with_tower), config), tmp_path / "out", "sweep")
    selection = Selection.of(tmp_path / "out")
    episode = selection.episode(0)
    assert selection.schema.estimates == {"tower": 2}
    assert episode.features["tower"][30] == pytest.approx([1, 7], abs=0.01)
    layout = msgspec.structs.replace(gate.model.layout, estimates={"tower": 2})
    model = replace(gate.model, layout=layout).lock(gate.model.calibration)
    held = {step: d.cause.channel for step, (_, d) in enumerate(replay(model, episode)) if d.outcome == "hold"}
    assert held == dict.fromkeys((60, 61, 62), "tower")


def test_one_bad_file_among_many_loses_no_other_result(clean, gate, tmp_path):
    (tmp_path / "bad.mcap").write_bytes(b"not a bag")
    done = cli("replay", clean, tmp_path / "bad.mcap", f"{clean}@1", "--gate", gate.path, "--workers", 1, "--json")
    results = json.loads(done.stdout)["recordings"]
    assert done.returncode == 2 and "neither MCAP nor SQLite" in results[1]["error"]
    assert [[episode["index"] for episode in result["episodes"]] for result in results] == [[0, 1], [], [1]]


def test_a_recording_that_kills_its_process_loses_no_other_result(clean, gate, tmp_path, monkeypatch):
    (tmp_path / "deadly.py").write_text(
        "import os\nfrom contract_gateway.evaluation import fleet\n"
        "def work(job):\n    return os._exit(9) if b'fatal.mcap' in job else fleet.work(job)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fleet, "work", __import__("deadly").work)
    dead, alive = fleet.replay_many([Job("fatal.mcap"), Job(str(clean), str(gate.path))], workers=1)
    assert "process failed" in dead.error and len(alive.episodes) == 2


def test_a_dask_cluster_gives_the_same_results(clean, gate, tmp_path):
    distributed = pytest.importorskip("distributed")
    jobs = [Job(str(clean), str(gate.path), inject="stale"), Job(str(tmp_path / "gone"), str(gate.path))]
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **local
    ) as cluster:
        good, bad = fleet.replay_many(jobs, dask=cluster.scheduler_address)
    assert good == replay_job(jobs[0]) and "does not exist" in bad.error
