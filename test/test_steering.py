"""Guidance in the gateway, from `fit --guidance` to the recording."""

import dataclasses
import json
import subprocess
import sys
from contextlib import closing

import bags
import msgspec
import numpy as np
import pytest
import toy
from live import cli
from scene import NAMES

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.contract.messages import PROPOSAL_TOPIC, Proposal
from contract_gateway.evaluation.replay_job import Job, replay_job
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.policies.demonstration import DemonstrationPolicy
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.flight import PREFIX
from contract_gateway.recordings.gate_file import read_gate, write_gate
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate.guidance.fitting import fit_guidance
from safety_gate.guidance.guide import Guide
from safety_gate.guidance.tracker import Tracker

STATES, ACTIONS = toy.run(100)
ASIDE = np.array([0, 0, 0, 0, 9.0, 0])


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guided")
    data = toy.write_dataset(folder / "data", 16)
    fitted = cli("fit", data, "-o", folder / "toy.gate", "--units", "degrees", "--guidance")
    assert "steers a drifting policy" in fitted.stdout
    return folder / "toy.gate"


class Bench:
    """A gateway and its gate, with an arm that goes through the swing `offset` from where it was demonstrated."""

    def __init__(self, folder, gate, offset=ASIDE):
        terms = toy.terms(folder, gate, cameras={})
        self.gateway, self.runner, self.units = Gateway(terms), Runner(terms, live=False), terms.robot.joint_map()
        self.offset, self.tick, self.step = offset, -1, 0
        self.sense()
        self.open()

    def open(self):
        self.session = self.gateway.open(toy.declaration(schema={"cameras": {}}))

    def sense(self, steps=1):
        for _ in range(steps):
            self.tick += 1
            radians = self.units.to_radians(STATES[self.step] + self.offset)
            self.gateway.stamper.joints(self.tick / 30, dict(zip(NAMES, radians.tolist(), strict=True)))
            self.contract, self.step = self.gateway.tick(self.tick / 30), self.step + 1

    def chunk(self):
        return ACTIONS[self.step : self.step + 20] + self.offset

    def propose(self, chunk, back=0):
        return self.gateway.propose(self.session.id, self.tick, self.tick - back, encode_chunk(chunk))

    def judge(self, proposal):
        return self.runner.step(self.tick / 30, self.contract, [proposal]).decision


@pytest.fixture
def bench(tmp_path, gate):
    bench = Bench(tmp_path, gate)
    bench.sense(10)
    return bench


def test_inspect_says_whether_a_gate_has_guidance(gate, toy_gate):
    assert json.loads(cli("inspect", gate, "--json").stdout)["guidance"]
    assert not read_gate(toy_gate).guidance


def test_a_blended_proposal_keeps_the_policys_chunk_and_is_what_the_gate_judges(bench):
    proposal = bench.propose(chunk := bench.chunk())
    assert proposal.original == chunk.tobytes() != proposal.data
    assert proposal.figures["weight"] > 0.5 and 0 < proposal.figures["progress"] < 0.3
    assert bench.judge(proposal).proposed == tuple(proposal.actions[0])


def test_a_blend_lifts_no_hold_of_an_arm_far_from_the_demonstrations(tmp_path, gate):
    bench = Bench(tmp_path, gate, 3.5 * ASIDE)
    bench.sense(3)
    decision = bench.judge(proposal := bench.propose(bench.chunk()))
    assert (bool(proposal.original), decision.outcome, decision.cause.kind) == (True, "hold", "novelty")


def test_a_policy_on_course_is_passed_on_bit_for_bit_with_its_progress(tmp_path, gate):
    bench = Bench(tmp_path, gate, 0 * ASIDE)
    bench.sense(45)
    proposal = bench.propose(chunk := bench.chunk())
    assert (proposal.data, proposal.original, proposal.figures["weight"]) == (chunk.tobytes(), b"", 0)
    assert 0.3 < proposal.figures["progress"] < 0.6


def test_a_late_chunk_is_steered_from_the_tick_that_it_was_made_for(bench):
    prompt = bench.propose(chunk := bench.chunk())
    bench.sense(8)
    assert bench.propose(chunk, back=8).data == prompt.data != chunk.tobytes()


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows * [1, 1, np.nan, 1, 1, 1],
        lambda rows: rows * 57,
        lambda rows: rows + 25 * np.outer(np.arange(20) > 9, np.eye(6)[0]),
        lambda rows: rows + 45 * np.eye(6)[0],
    ],
    ids=["nan", "units", "jump within", "jump at the start"],
)
def test_a_faulty_chunk_reaches_the_gate_as_it_is(bench, spoil, first):
    assert first or bench.propose(bench.chunk()).original
    proposal = bench.propose(chunk := spoil(bench.chunk()))
    assert (proposal.data, proposal.original) == (chunk.tobytes(), b"")
    assert bench.judge(proposal).outcome == "hold"


@pytest.mark.parametrize("broken", [(Guide, "steer"), (Tracker, "observe")])
def test_guidance_that_raises_leaves_the_chunk_and_says_so_once(bench, monkeypatch, caplog, broken):
    monkeypatch.setattr(*broken, lambda *_: 1 / 0)
    for _ in range(3):
        bench.sense()
        assert bench.propose(chunk := bench.chunk()).data == chunk.tobytes()
    assert caplog.text.count("guidance failed (ZeroDivisionError") == 1


def test_a_blend_that_is_not_finite_is_dropped(bench, monkeypatch):
    monkeypatch.setattr("safety_gate.guidance.guide.weigh", lambda *_: np.nan)
    proposal = bench.propose(chunk := bench.chunk())
    assert (proposal.data, proposal.figures["weight"]) == (chunk.tobytes(), 0)


@pytest.mark.parametrize("event", ["episode", "session"])
def test_progress_starts_over_with_each(bench, event):
    bench.sense(60)
    assert bench.propose(bench.chunk()).figures["progress"] > 0.6
    if event == "episode":
        bench.gateway.new_episode()
    else:
        bench.gateway.close(on_purpose=False)
        bench.open()
    bench.step = 0
    bench.sense()
    assert bench.propose(bench.chunk()).figures["progress"] < 0.1


def test_a_person_is_never_steered(bench):
    bench.gateway.close(on_purpose=True)
    bench.session = bench.gateway.open(toy.declaration("teleoperation", {"cameras": {}}))
    bench.sense(5)
    proposal = bench.propose(chunk := bench.chunk())
    assert (proposal.data, proposal.figures) == (chunk.tobytes(), {})


def test_steering_imports_neither_torch_nor_scipy(gate):
    code = (
        "import sys; from contract_gateway.steering import Steering; "
        "from contract_gateway.recordings.gate_file import read_gate; gate = read_gate(sys.argv[1]); "
        "Steering(gate.model, gate.guidance); sys.exit('torch' in sys.modules or 'scipy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, gate], check=True)


def test_the_recording_keeps_both_chunks_and_its_report_shows_progress_and_weight(tmp_path):
    plain = bags.gate_file(tmp_path / "plain.gate", shadow=True)
    demonstrations = [bags.demonstration(seed) for seed in range(8)]
    aside = [dataclasses.replace(e, states=e.states + ASIDE, actions=e.actions + ASIDE) for e in demonstrations]
    guided = write_gate(
        tmp_path / "guided.gate", plain.model, plain.provenance, fit_guidance(plain.model.layout, aside)
    )
    with bags.flying(tmp_path / "run", guided) as run:
        run.connect()
        run.run(60)
    recorded = Bag(run.writer.bag.folder).messages([PREFIX + PROPOSAL_TOPIC])
    last = [msgspec.msgpack.decode(cdr.decode_bytes(raw), type=Proposal) for *_, raw in recorded][-1]
    assert (last.actions - np.frombuffer(last.original).reshape(last.shape))[-1, 4] > 2
    replay_job(Job(str(run.writer.bag.folder), str(guided.path)), tmp_path / "report.html")
    assert all(f'"{name}"' in (tmp_path / "report.html").read_text() for name in ("progress", "weight"))


def test_a_simulated_arm_with_biased_servos_misses_the_cube_unless_it_is_guided(starter):
    from contract_gateway.sim.closed_loop import drive
    from contract_gateway.sim.world import World

    class Biased(World):
        def command(self, radians):
            super().command(radians + np.radians([0, -4, -3, 0, 0, 0]))

    terms = Terms.from_config(load_config(CONFIGS / "sim.yaml", gate=starter / "pick.gate"))
    dataset, model = Dataset(starter / "demonstrations"), terms.gate.model
    shadow = dataclasses.replace(model, shadow=True).lock(model.calibration)
    guidance = fit_guidance(model.layout, [dataset.episode(index) for index in dataset.indices])
    policy, succeeded = DemonstrationPolicy(dataset.root), []
    with closing(Biased()) as world:
        for arrays in ({}, guidance):
            world.reset(3)
            gate = dataclasses.replace(terms.gate, model=shadow, guidance=arrays)
            list(drive(world, Terms(terms.robot, gate), policy, 7))
            succeeded.append(world.succeeded)
    assert succeeded == [False, True]
