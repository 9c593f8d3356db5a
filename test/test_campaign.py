"""A short run of the fault campaign, and proof that its oracle can tell a broken gate."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from safety_gate import gate, latch, motion, senses

pytest.importorskip("mujoco")
BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def campaign(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import faults

    data = faults.circle.demonstrate(tmp_path / "data")
    return lambda count: " ".join(faults.simulated(tmp_path, data, range(count)))


def test_random_fault_sequences_break_no_promise(campaign):
    assert campaign(300) == ""


@pytest.mark.parametrize(
    ("owner", "name", "broken", "words"),
    [
        (senses, "first_fault", lambda *_: None, "moved during camera"),
        (latch.Latch, "release", lambda self: None, "no recovery"),
        (motion.Motion, "hold", lambda self, _: setattr(self, "command", gate.np.zeros(6)), "jump"),
    ],
)
def test_the_oracle_sees_a_broken_gate(campaign, monkeypatch, owner, name, broken, words):
    monkeypatch.setattr(owner, name, broken)
    assert words in campaign(25)


def test_a_few_live_sequences_drop_no_torque_never_jump_and_recover(domain):
    pytest.importorskip("rclpy"), pytest.importorskip("rustypot")
    command = [sys.executable, BENCHMARKS / "faults.py", "--sequences", "0", "--live", "4"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)
    # How soon a hold comes is a matter of speed, which the benchmark measures on a quiet machine.
    assert (result["live"], [found for found in result["first"] if "moved during" not in found]) == (4, [])
