"""A consumer reads every query on offer, or says that it does not."""

import itertools
from types import SimpleNamespace

import msgspec
import pytest
import toy
from msgspec.structs import replace

from contract_gateway.config import load_config
from contract_gateway.contract import handshake, queries
from contract_gateway.contract.declaration import Obligation
from contract_gateway.contract.intake import Intake
from contract_gateway.contract.messages import Estimated
from contract_gateway.gateway import Gateway
from contract_gateway.loop import Loop
from contract_gateway.policies.adapted import Adapted
from contract_gateway.policies.base import Policy
from safety_gate.errors import Refusal
from safety_gate.estimate import Estimate

CUBE = {"topic": "/cube", "size": 1, "queries": {"top:2": 3, "older:0.5": 2, "frame": 0.5}}
ALL = {"cube": ("hypotheses", "age", "frame")}


def declared(**fields):
    return toy.declaration("teleoperation", {"estimates": {"cube": 1}}, **{"queries": ALL} | fields)


def test_subsumption_is_a_partial_order():
    some = [name for name in queries.IMPLIES if queries.is_query(name)] + ["top:1", "top:3", "older:1", "older:2"]
    above = {(a, b) for a, b in itertools.product(some, some) if queries.subsumes(a, b)}
    assert {a for a, b in above if (b, a) in above and a == b} == set(some)
    assert not any(a != b and (b, a) in above for a, b in above)
    assert all((a, c) in above for a, b in above for c in some if (b, c) in above)
    assert {("top:3", "top:1"), ("hypotheses", "map"), ("age", "older:2")} <= above
    assert not {("mean", "map"), ("older:2", "older:1"), ("top:3", "mean")} & above


def test_a_loss_is_refused_until_it_is_declared(tmp_path):
    gateway = Gateway(toy.terms(tmp_path, estimates={"cube": CUBE}))
    gateway.check(declared())
    coarse = declared(queries={"cube": ("map", "age")})
    drops = handshake.drops(gateway.terms.robot.schema, coarse)
    assert {str(drop): drop.weight for drop in drops} == {"cube.top:2": 3, "cube.frame": 0.5}
    with pytest.raises(Refusal, match=r"(?s)does not read cube\.top:2.*does not read cube\.frame"):
        gateway.check(coarse)
    gateway.check(replace(coarse, dropped=("cube.top:2", "cube.frame")))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"queries": {"cube": (*ALL["cube"], "top:0")}}, "'top:0' of cube is none of"),
        ({"queries": ALL | {"wrist": ("age",)}}, "wrist is not an estimate"),
        ({"obligations": (Obligation("ball", "invalid", "fallback"),)}, "ball is not an estimate"),
        ({"obligations": (Obligation("cube", "old", "fallback"),)}, "must be above 0"),
        ({"versions": {"cube": (2, 3)}}, "cube has version 1, and the consumer reads 2, 3"),
    ],
)
def test_a_declaration_that_makes_no_sense_is_refused(tmp_path, fields, words):
    with pytest.raises(Refusal, match=words):
        Gateway(toy.terms(tmp_path, estimates={"cube": CUBE})).check(declared(**fields))


def test_a_config_cannot_offer_an_unknown_query(tmp_path):
    with pytest.raises(Refusal, match="offers 'colour'"):
        toy.terms(tmp_path, estimates={"cube": CUBE | {"queries": {"colour": 1}}})


def test_a_new_version_needs_an_adapter_and_an_estimator_that_speaks_it(tmp_path):
    class Reader(Policy):
        declaration = declared(optional=("wrist",))

        def act(self, observation):
            seen.append(observation.estimates["cube"].values)
            return [observation.joints]

    seen, terms = [], toy.terms(tmp_path, estimates={"cube": CUBE | {"version": 2}})
    with pytest.raises(Refusal, match="adapter"):
        Loop(terms, Reader())
    loop = Loop(terms, Adapted(Reader(), "cube", 2, lambda new: Estimate((new.values[0] / 1000,))))
    intake = Intake(load_config(tmp_path / "robot.yaml"), loop.gateway.stamper)
    for tick, version in enumerate([2, 2, 1]):
        loop.gateway.stamper.joints(tick / 30, dict.fromkeys(toy.NAMES, 0.5))
        data = msgspec.msgpack.encode(Estimated(0.0, Estimate((250.0,), version=version)))
        intake.take("/cube", SimpleNamespace(data=data), tick / 30, 0.0)
        contract = loop.step(tick / 30)[0]
    assert seen == [(0.25,)]
    assert "version 1, and the config says 2" in contract.channels["cube"].detail
