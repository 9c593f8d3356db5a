"""A small simulated corpus, from physics to a live grasp behind the gate."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import yaml
from live import cli, ros_node

pytest.importorskip("mujoco")

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.grasping import corpus, invariance, measures, motion
from contract_gateway.grasping.example import simulated_gate
from contract_gateway.grasping.locking import lock
from contract_gateway.grasping.model_file import certifier_of, read_model
from contract_gateway.grasping.objects import Item
from contract_gateway.grasping.policy import GraspPolicy
from contract_gateway.grasping.scene import GraspScene
from contract_gateway.grasping.sender import LASTS, Sender
from contract_gateway.grasping.table import write_table
from contract_gateway.grasping.trial import Trial
from contract_gateway.recordings.gate_file import read_gate
from safety_gate.estimate import Estimate
from safety_gate.outcome import grasp, packet

EASY = Item("block", 0.22, 0.01, 1.2, 0.07, 0.026, 0.025, 0.9, 0.04, (0.85, 0.2, 0.15))
HEAVY_CAN = Item("can", 0.22, 0.01, 0.0, 0.07, 0.056, 0.04, 0.15, 0.3, (0.25, 0.4, 0.85))


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("grasp")
    small = "--scenes", 160, "--steps", 400, "--risk", 0.15, "--seed", 500
    done = cli("outcome", "train", "-o", folder / "model", *small, timeout=900)
    assert done.returncode == 0, done.stderr
    return lock(folder / "grasp.gate", read_model(folder / "model"), *simulated_gate(50), {})


@pytest.fixture
def scene():
    with closing(GraspScene()) as made:
        made.show(EASY)
        yield made


def run(gate, scene, policy=None, seconds=4.0, lost=lambda now: False):
    return list(Trial(gate).run(scene, policy or GraspPolicy(gate), seconds, lost))


def held_by_outcome(decisions):
    return [each for each in decisions if each.cause and each.cause.kind == "outcome"]


def stayed_clear(decisions):
    sent = motion.UNITS.to_radians([each.command for each in decisions if each.command] or np.zeros((0, 6)))
    return not grasp.among_objects(*grasp.hand(sent)[:2]).any()


def test_physics_decides_by_place_friction_and_mass(scene):
    anchor, _ = corpus.observe(scene)
    assert anchor == pytest.approx((EASY.x, EASY.y, EASY.yaw - np.pi / 2), abs=0.02)
    success, margin, _ = scene.attempt(anchor)
    assert success and margin > 0.5
    assert scene.attempt(grasp.placed(anchor, np.array([0, 0.06, 0])))[:2].tolist() == [0, -1]
    scene.show(replace(EASY, friction=0.03, mass=0.3))
    assert not scene.attempt(anchor)[0]


def test_the_gate_reads_the_hand_where_the_simulator_has_it(scene):
    angles = motion.stroke(np.array([0.23, -0.03, -1.0]))[motion.DESCENT]
    scene.restart(angles, 0)
    (pose,), (height,), _ = grasp.hand(angles[None])
    opening = scene.data.body("hand").xmat.reshape(3, 3)[:, 2]
    between = scene.data.site("tip").xpos + (grasp.MIDDLE + 0.0079) * opening
    assert (*pose, height) == pytest.approx((*between[:2], np.arctan2(opening[1], opening[0]), between[2]), abs=1e-5)


def test_a_small_corpus_already_ranks_the_grasps_of_new_scenes(gate):
    found = measures.evaluate(certifier_of(gate).model, corpus.simulate(20, (501,)))
    assert found["ranking"]["within_scene_auc"] > 0.75


def test_a_certified_grasp_runs_without_a_hold_and_lifts_the_object(gate, scene):
    decisions = run(gate, scene)
    assert scene.succeeded
    assert all(each.outcome != "hold" and each.certificates["certifier:outcome"] == "safe" for each in decisions[10:])


def test_when_nothing_is_certified_the_policy_abstains_and_the_gate_holds_one_that_does_not(gate, scene, tmp_path):
    always_wrong = certifier_of(gate).model.changed(scores=np.ones(100))
    strict = lock(tmp_path / "strict.gate", always_wrong, gate.model, gate.provenance, {})
    abstaining = run(strict, scene, seconds=2.0)
    assert stayed_clear(abstaining) and not held_by_outcome(abstaining)
    insisting = run(strict, scene, GraspPolicy(gate), 2.0)
    assert stayed_clear(insisting) and "may fail" in held_by_outcome(insisting)[-1].cause.detail


class Stubborn(GraspPolicy):
    """Grasps where it is told, whatever the belief says."""

    def __init__(self, gate, pose):
        super().__init__(gate)
        self.pose = pose

    def _decide(self, observation):
        return motion.plan(self.pose)


@pytest.mark.parametrize(
    ("item", "action", "state", "words"),
    [(HEAVY_CAN, (0.014, 0.029, 0), "unsafe", "predicted to fail"), (EASY, (0, 0.05, 0), "unknown", "further off")],
)
def test_the_gate_holds_a_bad_grasp_whatever_the_policy_thinks(gate, scene, item, action, state, words):
    scene.show(item)
    decisions = run(gate, scene, Stubborn(gate, grasp.placed(corpus.observe(scene)[0], np.array(action))), 2.0)
    last = held_by_outcome(decisions)[-1]
    assert last.certificates["certifier:outcome"] == state and words in last.cause.detail
    assert stayed_clear(decisions)


@pytest.mark.parametrize("outage", [0.2, 1.2, 1.6, 2.2])  # in transit, coming down, shutting and lifting
def test_a_stale_belief_holds_the_grasp_and_a_fresh_one_finishes_it(gate, scene, outage):
    decisions = run(gate, scene, seconds=5.5, lost=lambda now: outage < now < outage + 0.9)
    holds = held_by_outcome(decisions)
    assert holds[0].time < outage + 0.55 and holds[0].certificates["certifier:outcome"] == "unknown"
    assert scene.succeeded and decisions[-1].outcome == "execute"


def test_a_packet_of_another_length_is_unknown(gate, scene):
    certifier = certifier_of(gate)
    sent = Sender(certifier.model).estimate(0.0, scene.positions, scene.render)
    anchor, belief = packet.unpack(sent.data, certifier.model.ranges)
    rows = motion.UNITS.from_radians(motion.plan(grasp.placed(anchor, certifier.model.choose(belief)[0])))
    assert len(sent.data) == 10 and certifier.certify(rows[0], rows, {"belief": sent}) is None
    for data in (b"", sent.data[:9], sent.data + b"\0"):
        assert certifier.certify(rows[0], rows, {"belief": Estimate(data=data)}).state == "unknown"


def test_a_look_stands_while_the_hand_is_in_the_way_but_not_for_ever(gate, scene):
    sender, away = Sender(certifier_of(gate).model), np.zeros(6)
    first = sender.estimate(0.0, scene.positions, scene.render)
    scene.show(replace(EASY, x=0.5))
    assert sender.estimate(LASTS - 0.1, away, scene.render) == first
    assert "recover" in sender.estimate(LASTS + 0.1, away, scene.render).problem
    assert "no object" in sender.estimate(LASTS + 1, scene.positions, scene.render).problem


def test_feedback_writes_a_stricter_gate_and_leaves_the_locked_one_alone(gate, tmp_path):
    model, before = certifier_of(gate).model, gate.path.read_bytes()
    slippery = corpus.simulate(20, (502,), "unseen", model)
    slippery.outcomes[..., 0] = 0
    write_table(tmp_path / "recent.parquet", slippery)
    assert cli("outcome", "update", gate.path, tmp_path / "recent.parquet", "-o", tmp_path / "new.gate").returncode == 0
    new = read_gate(tmp_path / "new.gate")
    assert certifier_of(new).model.limit > model.limit and new.model.calibration == gate.model.calibration
    assert cli("outcome", "update", gate.path, tmp_path / "recent.parquet", "-o", gate.path).returncode == 2
    assert gate.path.read_bytes() == before


def test_a_model_is_added_to_a_gate_that_fit_made(gate, starter, tmp_path):
    done = cli("outcome", "lock", gate.path, "--onto", starter / "pick.gate", "-o", tmp_path / "both.gate")
    assert done.returncode == 0, done.stderr
    old, new = read_gate(starter / "pick.gate"), read_gate(tmp_path / "both.gate")
    assert new.model.calibration == old.model.calibration and new.provenance.schema.estimates == {"belief": 0}
    assert certifier_of(new).model.limit == certifier_of(gate).model.limit


def test_turning_a_ball_changes_nothing_for_the_model_or_for_physics(gate):
    found = invariance.compare(certifier_of(gate).model, "ball", 900)
    for space in (found.predicted, found.measured):
        shares = dict(zip(invariance.COORDINATES, (space**2).sum(axis=0), strict=True))
        assert shares["yaw"] > 0.9 and shares["x"] + shares["y"] < 1


def test_the_live_example_looks_certifies_and_grasps(gate, domain, tmp_path):
    from std_msgs.msg import Bool

    from contract_gateway.nodes import operator
    from contract_gateway.nodes.sim import SUCCESS_TOPIC
    from contract_gateway.nodes.watcher import Watcher
    from contract_gateway.processes import processes
    from contract_gateway.supervisor import Supervisor

    settings = yaml.safe_load((CONFIGS / "grasp.yaml").read_text())
    for channel in (*settings["cameras"].values(), settings["estimates"]["belief"]):
        channel["max_age"] = 5  # a loaded machine
    settings |= {"recorder": {"enabled": False}, "console": {"enabled": False}}
    (path := tmp_path / "grasp.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    lifted = []
    with ros_node() as shell, Supervisor(processes(path, str(gate.path), gate.path)):
        watcher = Watcher(shell, load_config(path).arms[0])
        shell.node.create_subscription(Bool, SUCCESS_TOPIC, lambda message: lifted.append(message.data), 1)
        for _ in range(30):
            if not watcher.until(lambda: lifted and lifted[-1], 2) and watcher.decisions[-1:]:
                operator.call(shell, "reset")  # there, late ticks can latch
        assert lifted[-1], str(watcher.decisions[-1])
    assert not lifted[0]
    assert all(each.certificates["certifier:outcome"] == "safe" for each in watcher.decisions if each.outcome != "hold")
