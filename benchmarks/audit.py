"""Audits the reference policy, four broken ones and a stock ACT, on simulated scenes drawn from --seed."""

import argparse
import json
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import msgspec

from contract_gateway.config import PolicySection, load_config
from contract_gateway.evaluation.audit import report, trials
from contract_gateway.evaluation.audit.auditing import SCENE, audit
from contract_gateway.evaluation.audit.broken import BROKEN
from contract_gateway.policies.loading import load_policy
from contract_gateway.policies.reference import ReferencePolicy
from contract_gateway.sim.demonstrations import record


def stock_act(seed):
    """LeRobot's ACT, small and untrained, for the joints and two cameras. It is offered the scene's contract."""
    sys.path.append(str(Path(__file__).parents[1] / "test"))
    from checkpoints import save_checkpoint

    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder, "data"), episodes=2)
        save_checkpoint(Path(folder, "act"), "act", Path(folder, "data"), ("top", "wrist"))
        policy = load_policy(PolicySection(source=f"{folder}/act"))
    started = time.process_time()
    result = audit(policy, seed=seed)
    say(result)
    behaviour = {f"{each.channel}.{each.site}": each.behaviour for each in result.findings}
    seconds = round(time.process_time() - started, 1)
    return {"passed": result.passed, "declared_loss": result.losses.declared, "cpu_s": seconds, "behaviour": behaviour}


def say(result, name=""):
    print(name, report.headline(result), *report.plain_words(result), sep="\n  ", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=40, help="for each arm of the closed loop")
    given = parser.parse_args()

    started = time.process_time()
    reference = audit(ReferencePolicy(), episodes=given.episodes, seed=given.seed)
    seconds = round(time.process_time() - started, 1)
    report.show(reference)
    pinned = {}
    for kind in BROKEN:
        result = audit(kind(), episodes=0, seed=given.seed)
        say(result, kind.__name__)
        pinned[kind.__name__] = result.pinned
    guarded = trials.compare(
        ReferencePolicy(), load_config(SCENE), given.episodes, given.seed, ("full", "collapsed"), guarded=True
    )
    arms = reference.decision.arms
    figures = {
        "reference_passes": reference.passed,
        "broken_pinned": sum(pinned[kind.__name__] == [site] for kind, site in BROKEN.items()),
        "pinned": pinned,
        "collapse_gap": arms["collapsed"].gap,
        "null_gap": arms["null"].gap,
        "episodes": given.episodes,
        "arms": arms,
        "behind_the_target_certificate": guarded,
        "calibration": reference.representation.calibration,
        "reference_cpu_s": seconds,
        "stock_act": stock_act(given.seed) if find_spec("lerobot") else None,
    }
    print(json.dumps(msgspec.to_builtins(figures)))


if __name__ == "__main__":
    main()
