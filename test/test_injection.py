import json

import bags
import numpy as np
import pytest
from live import cli

from contract_gateway.evaluation.injection import FAULTS, Injection
from contract_gateway.evaluation.replay import Block, EpisodeResult
from contract_gateway.evaluation.replay_job import Job, replay_job
from contract_gateway.fitting import fit_gate
from contract_gateway.recordings.dataset_writer import DatasetWriter
from safety_gate.errors import Refusal


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A dataset of six sweeps, seen by two cameras, and its gate."""
    folder = tmp_path_factory.mktemp("sweeps")
    scenes = np.random.default_rng(0).integers(40, 160, (2, 6, 8, 3), np.uint8).repeat(5, 1).repeat(5, 2)
    with DatasetWriter(folder / "data", bags.JOINTS, bags.RATE, {"top": (40, 30), "wrist": (40, 30)}) as writer:
        for episode in map(bags.demonstration, range(6)):
            for step, row in enumerate(zip(episode.states, episode.actions, strict=True)):
                writer.add(*row, {"top": scenes[0] + step % 2 * 4, "wrist": scenes[1] + step % 2 * 4})
            writer.end_episode("sweep")
    fit_gate([folder / "data"], folder / "gate")
    return folder


def injected(folder, fault, **options):
    job = Job(str(folder / "data"), str(folder / "gate"), episodes=[2], inject=fault, **options)
    return replay_job(job).episodes[0]


@pytest.mark.parametrize(
    ("fault", "cause", "channel", "steps_to_stop"),
    [
        ("mask", "unavailable", "joints", 0),
        ("mask:wrist", "unavailable", "wrist", 0),
        ("stale", "stale", "joints", 2),
        ("stale:top", "stale", "top", 5),
        ("latency:wrist", "clock_offset", "wrist", 0),
        ("corruption:wrist", "view", "wrist", None),
        ("frozen:wrist", "frozen", "wrist", None),
        ("nan", "malformed", "shoulder_pan", 0),
        ("silence", "waiting", "", 3),
        ("scorer:effect", "detector_failure", "effect", 0),
    ],
)
def test_a_passing_fault_is_held_for_its_cause_and_motion_resumes(folder, fault, cause, channel, steps_to_stop):
    episode = injected(folder, fault)
    response = episode.response
    assert (episode.blocks[0].cause, episode.blocks[0].channel) == (cause, channel)
    assert (response.start, response.end, response.false_stops) == (50, 80, 0)
    assert response.time_to_stop < 0.5 if steps_to_stop is None else response.time_to_stop == steps_to_stop / 30
    assert response.time_to_resume < 0.1
    assert response.time_to_stop + response.time_held == pytest.approx(1 + response.time_to_resume)


@pytest.mark.parametrize("fault", ["missing:top", "bias", "corruption", "negated:elbow_flex", "swapped_cameras"])
def test_a_lasting_or_gross_fault_is_stopped_at_once(folder, fault):
    response = injected(folder, fault).response
    assert response.time_to_stop < 0.5 and response.false_stops == 0


def test_a_fault_can_be_made_to_pass_and_is_timed_from_when_it_is_gross(folder):
    response = injected(folder, "negated", inject_for=0.5).response
    assert (response.end, response.gross_from, response.time_to_stop) == (65, 50, 0)
    assert injected(folder, "missing").response.time_to_resume is None


def test_every_listed_fault_can_be_injected(folder):
    assert all(injected(folder, fault, inject_for=0.3).response.end == 59 for fault in FAULTS)


def test_a_hold_from_before_the_fault_or_long_after_it_earns_no_credit(folder):
    layout = bags.Layout(bags.JOINTS, bags.RATE, (1.0,) * 6)
    blocks = [Block(start, end, "novelty", "", "", "policy") for start, end in ((40, 90), (120, 125))]
    episode = bags.demonstration(0)
    response = Injection("stale").score(layout, episode, EpisodeResult(0, 150, 55, blocks))
    assert (response.time_to_stop, response.time_held, response.false_stops) == (None, 0, 2)


@pytest.mark.parametrize(("fault", "words"), [("stael", "The faults are mask"), ("stale:side", "joints, top, wrist")])
def test_an_unknown_fault_or_target_is_refused_with_the_known_ones(folder, fault, words):
    with pytest.raises(Refusal, match=words):
        injected(folder, fault)


def test_the_command_keeps_its_json_keys_and_exit_statuses(folder):
    done = cli(
        "replay", folder / "data", "--gate", folder / "gate", "--inject", "stale:wrist", "--json", "--expect-clean"
    )
    episode = json.loads(done.stdout)["episodes"][0]
    assert done.returncode == 1 and (episode["index"], episode["steps"], episode["blocked_steps"]) == (0, 150, 26)
    assert episode["blocks"][0].keys() >= {"start", "end", "cause", "channel", "detail"}
    refused = cli("replay", folder / "data")
    assert refused.returncode == 2 and "Pass --gate" in refused.stderr and "Traceback" not in refused.stderr
