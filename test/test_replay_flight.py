import json
import shutil
import tracemalloc
from pathlib import Path

import bags
import msgspec
import numpy as np
import pytest
from bags import flying
from live import cli

from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC
from contract_gateway.evaluation.player import Player
from contract_gateway.evaluation.replay_job import Job, replay_job, report_run
from contract_gateway.recordings import cdr, flight
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.bag_episodes import open_recording
from contract_gateway.recordings.bag_writer import BagWriter
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.export import export
from contract_gateway.recordings.selection import Selection
from safety_gate.errors import Refusal
from safety_gate.events import Ordered

EVERYTHING = (CONTRACT_TOPIC, PROPOSAL_TOPIC, DECISION_TOPIC)
TELEOPERATION = msgspec.structs.replace(bags.CONFIG, mode="teleoperation")


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return bags.gate_file(tmp_path_factory.mktemp("gate") / "sweep.gate", shadow=True)


@pytest.fixture(scope="module")
def eventful(tmp_path_factory, gate):
    """Three episodes: clean; a joint outage and an operator's stop; a recovery."""
    with flying(tmp_path_factory.mktemp("runs") / "eventful", gate) as run:
        run.run(5)
        run.connect()
        run.run(145)
        run.gateway.new_episode()
        run.run(40)
        run.run(10, sensors=False)
        run.run(40)
        run.run(5, [Ordered("stop")])
        run.run(40, [Ordered("reset")])
        run.run(150, [Ordered("recover")])
        run.gateway.close(on_purpose=True)
        run.run(10)
    return run


def replayed(run, gate=None, **options):
    return replay_job(Job(str(run.writer.bag.folder), gate and str(gate.path), **options))


def causes(result):
    return [[(block.stage, block.cause) for block in episode.blocks] for episode in result.episodes]


def test_the_same_gate_repeats_every_decision_and_only_the_faults_are_blocks(eventful, gate):
    result = replayed(eventful, gate)
    assert result.recorded.same_gate and result.recorded.identical_steps == len(eventful.decisions)
    assert causes(result) == [[], [("sensor", "stale"), ("operator", "stopped")], []]
    assert result.episodes[1].blocks[0].contract == 192  # the third tick without joints
    assert not result.notes and not any(episode.differences for episode in result.episodes)


def test_contracts_and_proposals_that_reach_the_recorder_after_their_decisions_still_replay(gate, tmp_path):
    with flying(tmp_path / "late", gate) as run:
        run.connect()
        run.run(20)
        write, late = run.writer.write, []
        run.writer.write = lambda *message: write(*message) if "decision" in message[0] else late.append(message)
        run.run(90)
        run.writer.write = write
        for topic, kind, _, raw in late:
            write(topic, kind, run.decisions[-1].time, raw)
        run.run(20)
    assert replayed(run, gate).recorded.identical_steps == len(run.decisions)


def test_without_a_gate_file_the_recorded_holds_are_shown(eventful, gate):
    assert causes(replayed(eventful)) == causes(replayed(eventful, gate))


def test_a_picked_episode_is_still_exact(eventful, gate):
    result = replayed(eventful, gate, episodes=[1])
    assert [episode.index for episode in result.episodes] == [1]
    assert result.recorded.identical_steps == len(eventful.decisions)
    with pytest.raises(Refusal, match=r"no episode 7. Pick from --episodes 0-2"):
        replayed(eventful, gate, episodes=[7])


def test_another_gate_shows_where_it_would_have_held(eventful, gate, tmp_path):
    narrow = bags.gate_file(tmp_path / "narrow.gate", reach=0.3)
    result = replayed(eventful, narrow)
    first = result.episodes[0]
    assert not result.recorded.same_gate
    assert first.blocks[0].stage == "policy" and not first.other.blocks
    assert first.differences[0].start == first.blocks[0].start
    assert first.differences[0].gate.startswith("HOLD") and first.differences[0].other.startswith("EXECUTE")
    side_by_side = replayed(eventful, gate, against=str(narrow.path)).episodes[0]
    assert not side_by_side.blocks and side_by_side.other.blocks == first.blocks


def test_a_gate_that_would_hold_no_more_differs_nowhere(eventful, tmp_path):
    result = replayed(eventful, bags.gate_file(tmp_path / "wide.gate", reach=1.2, shadow=True))
    assert not result.recorded.same_gate and not any(episode.differences for episode in result.episodes)


def test_a_release_that_decides_otherwise_is_not_blamed_for_where_the_recorded_arm_went(eventful, gate, monkeypatch):
    expected = causes(replayed(eventful, gate))
    monkeypatch.setattr("safety_gate.motion.RAMP", 0.5)
    result = replayed(eventful, gate)
    assert result.recorded.identical_steps < result.recorded.steps and causes(result) == expected
    player = Player(eventful.terms.new_gate, exact=True)
    moments = list(open_recording(eventful.writer.bag.folder).moments())[:80]
    assert np.allclose([player.step(moment) for moment in moments][-1].command, moments[-1].followed, atol=1)


def test_a_restart_of_the_gate_is_replayed_exactly(gate, tmp_path):
    with flying(tmp_path / "run", gate) as run:
        run.connect()
        run.run(43)
        run.restart_gate()
        run.run(40)
    result = replayed(run, gate)
    assert result.recorded.identical_steps == 83 and "restarted 1" in result.notes[0]


@pytest.mark.parametrize("lost", [EVERYTHING, (CONTRACT_TOPIC,), (PROPOSAL_TOPIC,)])
def test_lost_messages_are_counted_and_make_no_false_hold(gate, tmp_path, lost):
    with flying(tmp_path / "run", gate) as run:
        run.connect()
        run.run(40)
        run.run(12, lose=lost)
        run.run(100)
    result = replayed(run, gate)
    fidelity = result.recorded
    assert causes(result) == [[]] and "were lost" in result.notes[0]
    assert 0 < fidelity.unreplayed_steps < 60
    assert fidelity.identical_steps + fidelity.unreplayed_steps == fidelity.steps
    assert run.writer.missed == (12 if lost == EVERYTHING else 0)


def test_a_run_whose_start_the_budget_removed_keeps_its_config_and_its_latch(gate, tmp_path):
    with flying(tmp_path / "run", gate, budget_gb=1e-4) as run:
        run.connect()
        run.run(20)
        run.run(300, [Ordered("stop")])
        run.run(30, [Ordered("reset")])
    result = replayed(run, gate)
    assert "starts at the gate's step" in result.notes[0] and result.recorded.steps < 300
    assert causes(result) == [[("operator", "stopped")]]
    assert result.recorded.identical_steps >= result.recorded.steps - 2


def test_a_run_that_never_moved_is_not_clean(gate, tmp_path):
    with flying(tmp_path / "run", gate) as run:
        run.run(20)
    assert causes(replayed(run, gate)) == [[("policy", "no_session")]]


def test_teleoperation_replays_exactly_and_can_be_put_to_a_gate(tmp_path):
    with flying(tmp_path / "run", None, config=TELEOPERATION) as run:
        run.connect()
        run.run(100)
    assert replayed(run).recorded.identical_steps == 100
    assert causes(replayed(run, bags.gate_file(tmp_path / "narrow.gate", reach=0.3)))[0][0][0] == "policy"


def test_a_recording_in_format_1_still_opens():
    """Never make this sample again: a later format adds its own."""
    result = replay_job(Job(str(Path(__file__).parent / "recordings" / "format_1.mcap")))
    assert causes(result) == [[("operator", "stopped")]] and result.episodes[0].steps == 12


def test_a_newer_format_is_refused_by_name(tmp_path):
    with BagWriter(tmp_path / "run") as bag:
        bag.write(flight.HEADER_TOPIC, flight.TEXT, 1, cdr.encode(flight.TEXT, {"data": '{"format": 2}'}))
    with pytest.raises(Refusal, match="format 2, newer"):
        replay_job(Job(str(tmp_path / "run")))


def test_fitting_gets_the_steps_that_ran_and_the_seams_that_the_gate_saw(gate, tmp_path):
    seen = []
    with flying(tmp_path / "run", gate) as run:
        ask = run.runner._ask
        run.runner._ask = lambda scorer, steps: seen.append((scorer, steps.seams)) or ask(scorer, steps)
        run.connect()
        run.run(60)
        run.run(10, sensors=False)
        run.run(60)
    episode = Selection.of(run.writer.bag.folder).episode(0)
    assert episode.actions.tolist() == [list(d.command) for d in run.decisions if d.outcome != "hold"]
    asked = [seams for scorer, seams in seen if scorer is gate.model.scorers[0]]
    expected = {step: seams[0] for step, seams in enumerate(asked) if seams}
    assert len(expected) > 8 and episode.seams.keys() == expected.keys()
    for step, pair in expected.items():
        assert all(map(np.array_equal, pair, episode.seams[step]))


def test_successful_runs_are_picked_by_their_numbers_in_replay(eventful):
    selection = Selection.of(Path(f"{eventful.writer.bag.folder}@0,2"))
    assert selection.indices == (0, 2) and len(selection.episode(0).states) == 144


def test_export_needs_full_frames_or_to_be_told_to_leave_the_cameras_out(gate, tmp_path):
    for name, frames in (("thumbnails", False), ("frames", True)):
        with flying(tmp_path / name, gate, config=bags.SIM, frames=frames) as run:
            run.connect()
            run.run(20)
    with pytest.raises(Refusal, match=r"only thumbnails of top, wrist.*--cameras none"):
        export(open_recording(tmp_path / "thumbnails"), tmp_path / "out", "sweep")
    assert export(open_recording(tmp_path / "frames"), tmp_path / "out", "sweep") == {0: 18}
    first = next(Dataset(tmp_path / "out").frames(0, "wrist"))
    assert first[..., 2].mean(axis=0).argmax() == 3 and np.abs(first[:, 80] - [200.0, 60, 20]).max() < 8


def test_a_long_recording_takes_no_more_memory(gate, tmp_path):
    def peak(steps):
        with flying(tmp_path / str(steps), gate, config=bags.SIM) as run:
            run.run(steps)
        tracemalloc.start()
        assert replayed(run, gate).recorded.identical_steps == steps
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        shutil.rmtree(run.writer.bag.folder)
        return most

    assert peak(2400) < peak(800) + 2e6  # the thumbnails between them are 11 MB


def test_last_run_names_the_latest_recording(eventful, gate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(Refusal, match="No run is recorded"):
        flight.locate("last_run")
    flight.mark_last_run(eventful.writer.bag.folder)
    done = cli("replay", "last_run", "--gate", gate.path, "--expect-clean")
    assert done.returncode == 1 and "[sensor] joints stale" in done.stdout and "445 of 445" in done.stdout
    document = json.loads(cli("inspect", "last_run", "--json").stdout)
    assert document["recording"]["gate"]["digest"] == gate.digest
    assert document["topics"][flight.PREFIX + DECISION_TOPIC]["messages"] == 445
    assert len(report_run("last_run", gate.path, tmp_path / "report.html").episodes) == 3
    assert "joints stale" in (tmp_path / "report.html").read_text()
    assert all(topic.startswith(flight.PREFIX) for topic in Bag(flight.locate("last_run")).topics())
