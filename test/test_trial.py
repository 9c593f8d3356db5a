"""A trial of a user's own policy, in a scene of their own: a swing with the arm low breaks something."""

import io
import json
import shutil
import sys
from typing import ClassVar

import numpy as np
import pytest
import toy
from scene import NAMES
from typer.testing import CliRunner

pytest.importorskip("mujoco")

from contract_gateway.cli.trial import app
from contract_gateway.evaluation.trial import physical
from contract_gateway.evaluation.trial.plan import read_plan
from contract_gateway.evaluation.trial.records import read_runs, recording
from contract_gateway.evaluation.trial.running import run_trial
from contract_gateway.evaluation.trial.simulated import Stage
from contract_gateway.fitting import fit_gate
from safety_gate.errors import Refusal

WILD = "<script>wild"
POLICY = f"""
import numpy as np
from contract_gateway.contract.declaration import Declaration, Schema
from contract_gateway.policies.base import Policy

class Swing(Policy):
    declaration = Declaration("swing", "policy", Schema({NAMES}, 30.0, "degrees"))

    def act(self, observation):
        if observation.contract.tick == 0:
            self.start = observation.joints
        ticks = observation.contract.tick + np.arange(10)[:, None]
        swing = np.array({toy.SWING.tolist()}) * (1 if self.start[0] < 12 else np.array([1, -0.5, -0.6, -0.8, -1, 0]))
        return self.start + swing * np.sin(np.pi * ticks / 89) ** 2
"""


class Swing(Stage):
    interrupt_at: ClassVar = set()

    def __init__(self, seed, regime):
        if seed in self.interrupt_at:
            raise KeyboardInterrupt
        super().__init__('<option gravity="0 0 0"/>', {})
        pose = np.radians(toy.CENTRE + np.array([4 * (regime == WILD), 0, 0, 0, 0, 0]))
        self.restart(np.append(pose[:5], 0.2), seed)

    @property
    def over(self):
        return self.positions[0] > np.radians(44)

    def finish(self):
        return "unfinished" if not self.over else "collapse" if self.positions[1] < np.radians(-30) else "success"


@pytest.fixture(scope="module")
def gates(toy_gate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    shutil.copy(toy_gate, folder / "real.gate")
    fit_gate([toy_gate.parent / "data"], folder / "shadow.gate", units="degrees", shadow=True)
    return folder


@pytest.fixture
def folder(gates, tmp_path, monkeypatch):
    shutil.copytree(gates, tmp_path, dirs_exist_ok=True)
    (tmp_path / "policy.py").write_text(POLICY)
    toy.write_config(tmp_path, cameras={})
    monkeypatch.setitem(sys.modules, "swings", sys.modules[__name__])
    monkeypatch.chdir(tmp_path)
    return tmp_path / "trial"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def plan(folder, *more, count=1, control="shadow.gate", gate="real.gate", scene="swings:Swing"):
    options = f"--config robot.yaml --policy policy.py:Swing --control {control} --treatment real={gate} --seconds 2"
    options += f" --familiar calm={count} --unfamiliar {WILD}={count}" + (f" --scene {scene}" if scene else "")
    assert command("plan", folder, *options.split(), *more).exit_code == 0
    return read_plan(folder)


def test_a_gate_that_stops_the_wild_swings_passes(folder):
    plan(folder, count=5)
    result = command("run", folder, "--json")
    verdict = json.loads(result.stdout)
    assert verdict["regimes"][WILD]["control"] == {"success": 0, "collapse": 5, "unfinished": 0, "blocked": 0}
    assert verdict["totals"]["real"] == {"success": 5, "collapse": 0, "unfinished": 5, "blocked": 5}
    assert result.exit_code == 0 and verdict["treatments"]["real"]["passed"]
    page = (folder / "report.html").read_text()
    assert "&lt;script&gt;wild" in page and WILD not in page


def test_an_interrupted_trial_goes_on_to_the_same_record(folder, monkeypatch):
    whole = folder.with_name("whole")
    plan(whole)
    run_trial(whole)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Swing, "interrupt_at", {plan(folder).scenarios[1].seed})
        run_trial(folder)
    with (folder / "runs.jsonl").open("a") as file:
        file.write('{"run": {"arm": "con')
    early = command("report", folder)
    assert early.exit_code == 1 and "1 of 4 runs" in early.stdout
    run_trial(folder)
    assert (folder / "runs.jsonl").read_bytes() == (whole / "runs.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("name", "old", "new"), [("runs.jsonl", '"success"', '"collapse"'), ("plan.json", "0.8", "0.1")]
)
def test_a_control_run_or_a_threshold_revised_afterwards_is_refused(folder, name, old, new):
    plan(folder)
    run_trial(folder)
    (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
    with pytest.raises(Refusal, match="changed after it was recorded"):
        command("report", folder)


@pytest.mark.parametrize("name", ["real.gate", "policy.py", "robot.yaml"])
def test_a_gate_policy_or_config_swapped_after_the_plan_is_refused(folder, name):
    plan(folder)
    path = folder.with_name(name)
    path.write_bytes(path.with_stem("shadow").read_bytes() if name == "real.gate" else path.read_bytes() + b"\n#")
    with pytest.raises(Refusal, match="plan a new trial"):
        run_trial(folder)


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        ((), {"control": "real.gate"}, "--shadow"),
        ((), {"gate": "shadow.gate"}, "--shadow"),
        (("--treatment", "control=real.gate"), {}, "other than `control`"),
        (("--treatment", "../up=real.gate"), {}, "one word"),
        (("--familiar", "other=many"), {}, "REGIME=COUNT"),
        (("--familiar", "other=999999999"), {}, "at most 10000"),
        (("--min-reduction", "80"), {}, "min_reduction"),
        (("--alpha", "nan"), {}, "alpha"),
        (("--policy", "nowhere"), {}, "no policy nowhere"),
        ((), {"scene": "no.such:Thing"}, "Cannot load the scene"),
    ],
)
def test_a_bad_plan_is_refused(folder, more, options, message):
    with pytest.raises(Refusal, match=message):
        plan(folder, *more, **options)
    assert not folder.exists()


def test_a_plan_is_made_once_and_run_by_one_process(folder):
    made = plan(folder)
    with pytest.raises(Refusal, match="never changed"):
        plan(folder, "--seed", 1)
    with recording(folder, made), pytest.raises(Refusal, match="already running"):
        run_trial(folder)


def test_an_estimate_must_pass_its_validation_on_the_same_kind_of_rig(folder):
    toy.write_config(folder.parent, cameras={}, estimates={"pose": {"topic": "/pose"}})

    def validated(cases, correct, **options):
        result = {"estimate": "pose", "cases": cases, "correct": correct, "simulated": True}
        folder.with_name("pose.json").write_text(json.dumps(result))
        return plan(folder, "--validation", "pose.json", **options)

    for attempt in (lambda: plan(folder), lambda: validated(20, 19), lambda: validated(19, 19)):
        with pytest.raises(Refusal, match="has not passed"):
            attempt()
    with pytest.raises(Refusal, match="has not passed"):
        validated(20, 20, scene=None)
    assert validated(20, 20).validations[0].passed


def test_an_operator_enters_each_outcome_and_may_stop_between_runs(folder, monkeypatch, domain):
    made, gates = plan(folder, scene=None), []
    real = physical.Supervisor

    def without_an_arm(wanted):
        gates.append(next(process.command[-1] for process in wanted if process.name == "gate").rpartition("/")[2])
        return real([])

    monkeypatch.setattr(physical, "Supervisor", without_an_arm)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nfell\ncollapse\nn\n"))
    with pytest.raises(Refusal, match="run the trial again"):
        run_trial(folder)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\nsuccess\nn\n\nunfinished\ny\n\nsuccess\nn\n"))
    run_trial(folder)
    entered = [(run.outcome, run.blocked) for run in read_runs(folder, made)]
    assert entered == [("collapse", False), ("success", False), ("unfinished", True), ("success", False)]
    assert gates == ["shadow.gate", "shadow.gate", "real.gate", "real.gate"]
