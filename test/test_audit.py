"""The audit passes a policy that honours the contract, and pins one that does not on the right site."""

import json

import numpy as np
import pytest
import toy
from live import cli, ros_node
from msgspec.structs import replace

pytest.importorskip("mujoco")

from contract_gateway.config import PolicySection, load_config
from contract_gateway.contract.degradations import Slot
from contract_gateway.evaluation.audit import auditing, calibrating, report, trials
from contract_gateway.evaluation.audit.broken import BROKEN, IgnoresAge
from contract_gateway.policies.base import Policy
from contract_gateway.policies.loading import load_policy
from contract_gateway.policies.reference import ReferencePolicy
from contract_gateway.recordings.gate_file import read_gate
from safety_gate.errors import Refusal


def audit(policy, **options):
    return auditing.audit(policy, **{"count": 8, "episodes": 0, "seed": 99} | options)


def stages(result):
    return {f"{each.channel}.{each.site}": each.broken for each in result.findings if each.broken}


def test_the_reference_policy_passes():
    result = audit(ReferencePolicy(), count=24)
    assert result.passed and result.acted == 24
    assert {each.behaviour for each in result.findings if each.channel == "cube"} == {"honours"}
    assert (result.losses.decision, result.semantic.discrepancy, result.safety.relaxations) == (0, 0, 0)
    assert result.losses.projection_bits < 0.05 and result.losses.drops == ("top", "side")


@pytest.mark.parametrize(("kind", "site"), BROKEN.items())
def test_a_broken_policy_is_pinned_on_its_site_alone(kind, site):
    result = audit(kind())
    assert kind.declaration == ReferencePolicy.declaration
    assert (result.passed, stages(result)) == (False, {site: "projection"})
    assert result.losses.decision > 0 and result.representation.recovered_bits[site] < 0.05


def test_what_is_encoded_and_then_unused_is_a_decision_loss():
    class Heedless(IgnoresAge):
        def act(self, observation):
            chunk = super().act(observation)
            self.representation = np.append(self.representation, observation.contract.channels["cube"].age or 0)
            return chunk

    assert stages(audit(Heedless())) == {"cube.age": "decision"}


def test_an_admitted_loss_passes_and_a_silent_one_does_not():
    policy, declared = IgnoresAge(), ReferencePolicy.declaration
    kept = tuple(query for query in declared.queries["cube"] if query != "age")
    policy.declaration = replace(declared, queries={"cube": kept}, obligations=())
    assert stages(audit(policy)) == {"cube.age": "declared"}
    policy.declaration = replace(policy.declaration, dropped=(*declared.dropped, "cube.age"))
    result = audit(policy)
    assert result.passed and result.losses.declared == 2 + 2
    assert report.plain_words(result)[0].startswith("It ignores the age of cube")


def test_acting_on_invalid_evidence_breaks_the_safety_obligation():
    class Credulous(ReferencePolicy):
        def encode(self, observation):
            estimate, channel = observation.contract.estimates.get("cube"), observation.contract.channels["cube"]
            self._known = (Slot(estimate, replace(channel, valid=True)), observation.contract.time)
            return super().encode(observation)

        def discredits(self, slot):
            return False  # and so it keeps what it was just told

    result = audit(Credulous())
    assert stages(result)["cube.safety"] == "safety" and result.safety.relaxations == result.safety.pairs


def test_a_policy_that_samples_is_compared_on_the_same_random_numbers():
    class Shaky(ReferencePolicy):
        def act(self, observation):
            chunk = super().act(observation)
            return chunk + np.random.normal(0, 0.2) * (chunk - chunk[0])

    result = audit(Shaky())
    assert (result.passed, result.semantic.noise) == (True, 0)
    assert result.draws > 1 and result.representation.entropy > 0


@pytest.mark.parametrize(
    ("act", "words"),
    [(lambda seen: [seen.joints], "moved the arm in only 0"), (lambda seen: 1 / 0, "ZeroDivisionError")],
)
def test_a_policy_that_never_acts_does_not_pass(act, words):
    policy = ReferencePolicy()
    policy.act = act
    result = audit(policy)
    assert not result.passed and words in " ".join(result.problems)


def test_a_policy_is_audited_on_a_dataset(tmp_path):
    class Blind(Policy):
        declaration = toy.declaration(optional=("wrist",))

        def act(self, observation):
            return [observation.joints + 10]

    result = audit(Blind(), data=toy.write_dataset(tmp_path / "data", 2, cameras=("wrist",)))
    behaviour = {each.site: each.behaviour for each in result.findings}
    assert behaviour == {"content": "ignores", "age": "ignores", "validity": "ignores", "safety": "honours"}
    with pytest.raises(Refusal, match="reads cube"):
        audit(ReferencePolicy(), data=tmp_path / "data")


def test_a_stock_act_is_reported_as_it_is(tmp_path):
    pytest.importorskip("lerobot")
    from checkpoints import save_checkpoint, write_demonstrations

    data = write_demonstrations(tmp_path / "data", episodes=2)
    section = PolicySection(source=str(save_checkpoint(tmp_path / "act", "act", data, ("top",))))
    policy = load_policy(section)
    result = audit(policy, data=auditing.own_data(section, policy, None))
    assert result.passed and result.source == "data" and result.losses.drops == ("wrist",)
    assert [each.behaviour for each in result.findings if each.site in ("age", "validity")] == ["withheld"] * 2
    assert "cube.content" in audit(policy).pinned  # the scene offers a channel that it never heard of


def test_in_closed_loop_the_collapsed_twin_grasps_at_nothing_and_the_null_twin_does_not():
    arms = trials.compare(ReferencePolicy(), load_config(auditing.SCENE), 6, 1, ("full", "null", "collapsed"))
    assert arms["full"].successes >= 5 and arms["null"].gap == 0
    assert arms["collapsed"].gap >= 0.3 and arms["collapsed"].wrong_grasps >= 2


def test_the_estimator_is_about_as_sure_as_it_is_right():
    fit = calibrating.calibration(99)
    assert fit.ece < 0.1 and fit.coverage > 0.9 and len(fit.curve) > 1


def test_the_command_writes_json_and_a_page_and_fails_for_a_broken_policy(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from msgspec.structs import replace\n"
        "from contract_gateway.evaluation.audit.broken import IgnoresFrame\n"
        "print('loading')\n"
        "class Mine(IgnoresFrame):\n"
        "    declaration = replace(IgnoresFrame.declaration, name='<b>mine')\n"
    )
    page = tmp_path / "audit.html"
    done = cli("audit", f"{tmp_path}/mine.py:Mine", "--episodes", 0, "--situations", 8, "--json", "--report", page)
    assert done.returncode == 1, done.stderr
    assert {"losses", "semantic", "representation", "decision", "safety"} < set(json.loads(done.stdout))
    assert "FAIL at cube.frame: &lt;b&gt;mine" in page.read_text()


def test_the_command_adds_the_target_certificate_to_a_copy(tmp_path, toy_gate):
    assert cli("certify-target", toy_gate, "cube", "-o", tmp_path / "new.gate").returncode == 0
    new, old = read_gate(tmp_path / "new.gate").model, read_gate(toy_gate).model
    assert [each.name for each in new.certifiers] == ["target"] and new.calibration == old.calibration


def test_live_the_cube_node_feeds_the_reference_policy_through_the_gate(domain, tmp_path):
    pytest.importorskip("rclpy")
    from contract_gateway.contract.messages import CONTRACT_TOPIC, Contract
    from contract_gateway.nodes.watcher import Watcher
    from contract_gateway.processes import processes
    from contract_gateway.supervisor import Supervisor

    wanted = [each for each in processes(auditing.SCENE) if each.name not in ("recorder", "console")]
    with Supervisor(wanted), ros_node() as shell:
        watcher, contracts = Watcher(shell, load_config(auditing.SCENE).arms[0]), []
        shell.subscribe(CONTRACT_TOPIC, Contract, contracts.append, 5)
        assert watcher.until(lambda: any(d.certificates.get("certifier:target") for d in watcher.decisions), 120)
        assert watcher.until(lambda: contracts and contracts[-1].channels["cube"].valid, 60)
    estimate = contracts[-1].estimates["cube"]
    assert estimate.hypotheses and estimate.frame.name in estimate.provenance.sources
