"""The robot, the consumer and the gate file agree, or nothing moves."""

import math

import numpy as np
import pytest
import toy
from scene import NAMES

from contract_gateway.config import load_config
from contract_gateway.contract.declaration import Statistics
from contract_gateway.contract.units import JointMap
from contract_gateway.fitting import fit_gate
from contract_gateway.gateway import Gateway
from contract_gateway.loop import Loop
from contract_gateway.policies.base import Policy
from contract_gateway.recordings.gate_file import read_gate
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal


@pytest.fixture
def gateway(tmp_path, toy_gate):
    return Gateway(toy.terms(tmp_path, toy_gate))


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"schema": {"version": 2}}, "version"),
        ({"schema": {"joints": NAMES[::-1]}}, "joint order"),
        ({"schema": {"joints": NAMES[:5]}}, "joints"),
        ({"schema": {"units": "normalized"}}, "units: the robot has degrees, the consumer normalized"),
        ({"schema": {"units": None}}, "neither its units nor"),
        ({"schema": {"rate": 15.0}}, "rate"),
        ({"schema": {"rate": math.nan}}, "rate"),
        ({"schema": {"cameras": {"wrist": (640, 480)}}}, "shape: wrist is 64x48"),
        ({"schema": {"cameras": {"wrist": toy.SIZE, "top": toy.SIZE}}}, "needs top"),
        ({"schema": {"cameras": {}}}, "does not read wrist"),
        ({"schema": {"estimates": {"cube": 3}}}, "needs cube"),
        ({"optional": ("joints",)}, "optional"),
        ({"dropped": ("wrist",)}, "cannot be dropped"),
        ({"max_age": {"wrist": math.nan}}, "max_age"),
        ({"history": 17}, "history"),
        ({"statistics": Statistics((0.0,), (1.0,))}, "statistics"),
    ],
)
def test_any_difference_is_a_refusal(gateway, declared, words):
    with pytest.raises(Refusal, match=words):
        gateway.open(toy.declaration(**declared))
    assert (gateway.session, gateway.tick(0.0).refused) == (None, 1)


def test_a_refusal_lists_every_difference(gateway):
    schema = {"joints": NAMES[::-1], "units": "radians", "rate": 10.0, "cameras": {"top": toy.SIZE}}
    with pytest.raises(Refusal) as refusal:
        gateway.open(toy.declaration(schema=schema))
    assert str(refusal.value).count("\n  - ") == 5


def test_a_declared_drop_is_accepted_and_a_limit_can_only_be_tightened(gateway):
    session = gateway.open(toy.declaration(schema={"cameras": {}}, dropped=("wrist",), max_age={"joints": 0.05}))
    assert session.max_age == {"joints": 0.05}
    gateway.close(on_purpose=True)
    assert gateway.open(toy.declaration(max_age={"wrist": 9.0})).max_age == {"joints": 0.1, "wrist": 0.2}


@pytest.mark.parametrize(
    ("change", "accepted"),
    [(lambda v: v, True), (np.radians, False), (lambda v: v[::-1], False), (lambda v: v * math.nan, False)],
)
def test_training_statistics_expose_a_wrong_declaration(gateway, toy_gate, change, accepted):
    ours = read_gate(toy_gate).provenance.statistics
    theirs = Statistics(*(tuple(change(np.array(figures)).tolist()) for figures in (ours.mean, ours.std)))
    assert (gateway.terms.differences(toy.declaration(statistics=theirs)) == []) == accepted


def test_a_policy_needs_a_locked_gate(tmp_path, toy_gate):
    with pytest.raises(Refusal, match="only behind a locked gate"):
        Gateway(toy.terms(tmp_path)).open(toy.declaration())
    with pytest.raises(Refusal, match="only behind a locked gate"):
        Terms.from_config(load_config(toy.write_config(tmp_path)))
    with pytest.raises(Refusal, match="takes no gate file"):
        toy.terms(tmp_path, toy_gate, mode="teleoperation")


def test_a_gate_file_for_another_robot_is_refused(tmp_path, toy_gate):
    with pytest.raises(Refusal, match=r"(?s)not fitted for this robot.*units.*rate"):
        toy.terms(tmp_path, toy_gate, units="radians", rate=60)
    unbound = fit_gate([toy_gate.parent / "data"], tmp_path / "unbound.gate").path
    with pytest.raises(Refusal, match="Fit it again with --units"):
        toy.terms(tmp_path, unbound)


@pytest.mark.parametrize(
    ("units", "expected"),
    [("degrees", [28.648, -28.648, 25]), ("normalized", [25, -25, 25]), ("radians", [1.5, 1.5, 0.25])],
)
def test_a_pose_survives_the_round_trip_gripper_included(units, expected):
    joint_map = JointMap.between({"pan": (-1.0, 3.0), "reversed": (3.0, -1.0), "gripper": (-0.25, 1.75)}, units)
    assert joint_map.from_radians([1.5, 1.5, 0.25]) == pytest.approx(expected, abs=1e-3)
    assert joint_map.to_radians(joint_map.from_radians([1.5, 1.5, 0.25])) == pytest.approx([1.5, 1.5, 0.25])


class Player(Policy):
    declaration = toy.declaration()

    def __init__(self, change):
        self.actions = change(toy.run(100)[1])

    def act(self, observation):
        return self.actions[observation.contract.tick :][:10]


def commands(terms, policy, sensed=lambda radians: radians):
    loop, pose, sent = Loop(terms, policy), terms.robot.joint_map().to_radians(toy.run(100)[0][0]), []
    for tick in range(60):
        loop.gateway.stamper.joints(tick / 30, dict(zip(NAMES, sensed(pose).tolist(), strict=True)))
        loop.gateway.stamper.picture("wrist", tick / 30, toy.picture(tick))
        if (command := loop.step(tick / 30)[2].decision.command) is not None:
            sent.append(command)
            pose = pose + 0.35 * (terms.robot.joint_map().to_radians(command) - pose)
    return sent


def test_a_policy_that_is_not_what_it_declares_moves_nothing(tmp_path, toy_gate):
    terms = toy.terms(tmp_path, toy_gate)
    assert np.ptp(commands(terms, Player(lambda actions: actions)), axis=0)[0] > 25
    assert commands(terms, Player(np.radians)) == []
    assert commands(terms, Player(lambda actions: actions[:, ::-1])) == []


@pytest.mark.parametrize("sensed", [np.degrees, np.radians, lambda radians: radians[::-1]])
def test_a_robot_that_is_not_what_its_config_says_moves_nothing(tmp_path, toy_gate, sensed):
    assert commands(toy.terms(tmp_path, toy_gate), Player(lambda actions: actions), sensed) == []


def test_the_config_can_only_narrow_the_gates_limits(tmp_path, toy_gate):
    slow = commands(toy.terms(tmp_path, toy_gate, limits={"max_speed": 15}), Player(lambda actions: actions))
    assert np.abs(np.diff(slow, axis=0))[:, 0].max() == pytest.approx(0.5)
    assert commands(toy.terms(tmp_path, toy_gate, limits={"floor": 0.9}), Player(lambda actions: actions)) == []
