"""A user's scorer, installed through an entry point and run in a process of its own."""

import math
import time

import pytest
import toy
from live import alive
from scene import NAMES

from contract_gateway import scorer_process
from contract_gateway.fitting import fit_gate
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.runner import Runner
from safety_gate.errors import Refusal

SOURCE = """
import os, time
import numpy as np
from safety_gate import Scorer

class Moody(Scorer):
    name, parts = "moody", ("gripper",)

    @classmethod
    def fit(cls, layout, episodes):
        return {"usual": np.array([1.0])}

    def score(self, steps):
        mood = steps.actions[-1, -1] if steps.count == 1 else 0
        if mood == 21: raise ValueError("no")
        if mood == 22: time.sleep(600)
        if mood == 23: os._exit(1)
        if mood == 24: return np.zeros(7)
        return np.full((steps.count, 1), {25: np.nan, 26: 50.0}.get(mood, self.arrays["usual"][0]))
"""


@pytest.fixture
def gate(tmp_path, toy_gate, monkeypatch):
    (tmp_path / "moody.py").write_text(SOURCE)
    (tmp_path / "moody-1.dist-info").mkdir()
    (tmp_path / "moody-1.dist-info/METADATA").write_text("Name: moody\nVersion: 1\n")
    (tmp_path / "moody-1.dist-info/entry_points.txt").write_text("[contract_gateway.scorers]\nmoody = moody:Moody\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return fit_gate([toy_gate.parent / "data"], tmp_path / "moody.gate", units="degrees", scorers=["moody"]).path


def test_whatever_it_does_is_a_hold_and_it_comes_back(tmp_path, gate, monkeypatch):
    monkeypatch.setattr(scorer_process, "GIVE_UP", 0.1)
    terms = toy.terms(tmp_path, gate)
    gateway, runner = Gateway(terms), Runner(terms)
    session, pose = gateway.open(toy.declaration()), terms.robot.joint_map().to_radians(toy.CENTRE).tolist()
    ticks, pids = iter(range(10**6)), set()

    def step(mood):
        tick = next(ticks)
        gateway.stamper.joints(tick / 30, dict(zip(NAMES, pose, strict=True)))
        gateway.stamper.picture("wrist", tick / 30, toy.picture(0))
        gateway.new_episode()  # so that the many holds do not latch
        contract = gateway.tick(tick / 30)
        proposal = gateway.propose(session.id, tick, tick, encode_chunk([[*toy.CENTRE[:5], mood]]))
        pids.add(runner._processes["moody"]._process.pid)
        return runner.step(tick / 30, contract, [proposal]).decision

    def until(mood, words):
        """On a busy machine a missed deadline may come first."""
        give_up = time.monotonic() + 60
        while words not in str(decision := step(mood)):
            assert time.monotonic() < give_up, decision
            assert mood == 20 or decision.outcome == "hold"
            time.sleep(0.01)
        return decision

    try:
        step(20)
        assert "moody scorer is not ready" in str(step(20))
        failures = {
            21: "raised ValueError('no')",
            22: "missed its deadline",
            23: "crashed",
            24: "shape (7,)",
            25: "[nan]",
        }
        for mood, words in failures.items():
            until(20, "EXECUTE")
            decision = until(mood, words)
            assert (decision.cause.kind, decision.scores[-1].value) == ("detector_failure", math.inf)
        assert until(26, "gripper is unlike the demonstrations").cause.kind == "moody"
    finally:
        runner.close()
    assert not any(map(alive, pids))


def test_a_gate_file_whose_scorer_is_not_installed_is_refused(tmp_path, gate):
    (tmp_path / "moody-1.dist-info/entry_points.txt").unlink()
    with pytest.raises(Refusal, match="no scorer named 'moody'"):
        toy.terms(tmp_path, gate)
