import json
import sys

import numpy as np
import pytest
from scene import NAMES
from toy import write_dataset

from contract_gateway.cli.main import main


@pytest.fixture
def diagnose(monkeypatch, capsys, toy_gate):
    def run(data, *options):
        arguments = ["contract-gateway", "diagnose", data, "--gate", toy_gate, *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A good episode, one with the first joint negated, and one with a NaN, with the joints stored in reverse."""
    factors = iter([np.ones(6), [-1, 1, 1, 1, 1, 1], [1, np.nan, 1, 1, 1, 1]])
    folder = tmp_path_factory.mktemp("mixed") / "data"
    return write_dataset(folder, 3, NAMES[::-1], change=lambda s, a: (s[:, ::-1], (a * next(factors))[:, ::-1]))


def test_each_episode_gets_its_fault_or_null(diagnose, mixed):
    status, out, _ = diagnose(mixed, "--episodes", "0-1", "--json")
    clean, faulty = json.loads(out)["episodes"]
    assert (status, clean) == (0, {"index": 0, "fault": None})
    assert (faulty["index"], faulty["fault"]["kind"], faulty["fault"]["joints"]) == (1, "sign", ["shoulder_pan"])


def test_people_are_told_the_setting(diagnose, mixed):
    out = diagnose(mixed, "--episodes", "0-1")[1]
    assert all(words in out for words in ("episode 0: nothing found", "episode 1: sign", "drive_mode", "1 of 2"))


def test_a_baseline_is_fitted_on_the_good_runs_given(diagnose, mixed, toy_gate):
    pytest.importorskip("sklearn")
    out = diagnose(mixed, "--episodes", "1", "--json", "--method", "ridge", "--fit-on", toy_gate.parent / "data")[1]
    assert json.loads(out)["episodes"][0]["fault"]["kind"] == "sign"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "no finite value for shoulder_lift"),
        (["--episodes", "7"], "no episode 7"),
        (["--method", "joint"], "--fit-on"),
        (["--fit-on", "."], "--method"),
    ],
)
def test_what_cannot_be_diagnosed_is_refused(diagnose, mixed, options, cause):
    status, out, err = diagnose(mixed, *options)
    assert (status, out) == (2, "")
    assert cause in err
