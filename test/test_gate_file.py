"""The gate file opens whole, or not at all."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import toy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scene import NAMES

from contract_gateway.contract.declaration import Schema, Statistics
from contract_gateway.contract.images import thumbnail
from contract_gateway.recordings.gate_file import Provenance, read_gate, write_gate
from safety_gate import Episode, Guard, Layout, fit
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.errors import LockError, Refusal
from safety_gate.guidance.guide import Guide


def decisions(model):
    guard, (states, actions) = Guard(model), toy.run(50)
    actions[60:, 1] += 45
    return [guard.check(step / 30, *pair) for step, pair in enumerate(zip(states, actions, strict=True))]


def test_the_library_alone_guards_and_its_file_decides_the_same(tmp_path):
    model = fit(Layout(NAMES, 30, (1.0,) * 6), [Episode(*toy.run(seed)) for seed in range(8)])
    made = decisions(model)
    assert [decision.outcome == "hold" for decision in made] == [False] * 60 + [True] * 30
    stored = write_gate(tmp_path / "a.gate", model, Provenance(Schema(NAMES, 30, None), Statistics((), ())))
    assert decisions(stored.model) == made
    assert [path.name for path in tmp_path.iterdir()] == ["a.gate"]
    with pytest.raises(LockError):
        stored.model.lock(model.calibration)


def test_a_gate_file_in_format_1_still_opens_whole():
    """Never make this sample again: a later format adds its own. It is toy.py with a camera and guidance."""
    gate, (states, actions) = read_gate(Path(__file__).parent / "recordings" / "format_1.gate"), toy.run(50)
    model, view = gate.model, thumbnail(toy.picture(0))
    assert [scorer.name for scorer in model.scorers] == ["novelty", "effect", "view"]
    assert (gate.provenance.schema.units, model.calibration.episodes) == ("degrees", 8)
    assert model.limits.workspace.floor == pytest.approx(0.03, abs=1e-4)

    def causes(actions, view):
        guard = Guard(model)
        made = [guard.check(n / 30, *pair, {"wrist": view}) for n, pair in enumerate(zip(states, actions, strict=True))]
        return {decision.cause.kind for decision in made if decision.outcome == "hold"}

    assert (causes(actions, view), causes(actions, view // 4)) == (set(), {"view"})
    assert "novelty" in causes(actions * [1, 1, 1, 1, 0.6, 1], view)
    found = Diagnoser(model.layout, model.diagnosis).diagnose(Episode(states, actions + np.eye(6)[1] * 3))
    assert (found.kind, found.joints) == ("offset", ("shoulder_lift",))
    guide, astray = Guide(model.layout, gate.guidance), np.eye(6)[2] * 15
    steered = guide.steer(guide.tracker.observe(None, states[0] + astray, None), actions[:30] + astray)
    assert (steered.chunk - actions[:30])[-1, 2] < 12


def test_the_library_takes_orders_and_episodes(toy_gate):
    guard, pose = Guard(read_gate(toy_gate).model), toy.CENTRE
    guard.order("stop")
    guard.new_episode()
    assert guard.check(0.0, pose, pose).latched
    guard.order("reset")
    assert [guard.check(step / 30, pose, pose).outcome for step in (1, 2)] == ["hold", "execute"]
    for step, action in enumerate(([*pose[:5], True], [*pose[:5], "20"], [[1.0], [1.0, 2.0]], None), 3):
        assert guard.check(step / 30, pose, action).cause.kind == "malformed"


def test_a_gate_file_is_never_overwritten(toy_gate):
    gate, before = read_gate(toy_gate), toy_gate.read_bytes()
    with pytest.raises(Refusal, match="never overwritten"):
        write_gate(toy_gate, gate.model, gate.provenance)
    assert toy_gate.read_bytes() == before


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda header: header["calibration"].update(threshold=99.0), "edited or damaged"),
        (lambda header: header.update(shadow=True), "edited or damaged"),
        (lambda header: header.update(format=2), "newer than this release"),
    ],
)
def test_an_edited_or_newer_file_is_refused(toy_gate, tmp_path, edit, words):
    with safetensors.safe_open(toy_gate, "numpy") as file:
        metadata = file.metadata()
    header = json.loads(metadata["contract_gateway"])
    edit(header)
    metadata["contract_gateway"] = json.dumps(header, separators=(",", ":"))
    safetensors.numpy.save_file(safetensors.numpy.load_file(toy_gate), tmp_path / "a.gate", metadata)
    with pytest.raises(Refusal, match=words):
        read_gate(tmp_path / "a.gate")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(at=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_any_cut_or_changed_byte_is_refused_unless_it_was_padding(toy_gate, tmp_path, at, flip):
    data = bytearray(toy_gate.read_bytes())
    place = int(at**3 * len(data))  # mostly in the header
    data[place] ^= flip
    (tmp_path / "a.gate").write_bytes(data if flip else data[:place])
    try:
        assert read_gate(tmp_path / "a.gate").digest == read_gate(toy_gate).digest
        assert chr(data[place]).isspace()
    except Refusal as refusal:
        assert "a.gate" in str(refusal)
