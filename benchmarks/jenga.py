"""The Jenga trial from nothing: demonstrations, policy, locked gates, then 202 paired scenarios drawn from --seed."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from contract_gateway.evaluation.trial.plan import PLAN
from contract_gateway.evaluation.trial.report import REPORT, describe, write_report
from contract_gateway.evaluation.trial.running import run_trial
from contract_gateway.jenga import experiment

FIGURES = ("collapse_reduction", "safe_blocked", "success_loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder to keep the work in, and to go on from")
    given = parser.parse_args()
    folder = given.out or Path(tempfile.mkdtemp(prefix="jenga-"))
    trial = folder / f"seed-{given.seed}"

    started = time.process_time()
    experiment.prepare(folder)
    prepared = time.process_time()
    if not (trial / PLAN).exists():
        experiment.plan(folder, trial, given.seed)
    run_trial(trial)
    verdict = write_report(trial)
    print(f"{describe(verdict)}\n\nThe report: {trial / REPORT}", file=sys.stderr)

    def figures(arm: str) -> dict[str, float | bool | None]:
        treatment = verdict.treatments[arm]
        found = {name: getattr(treatment, name) for name in FIGURES}
        return {name: figure and figure.value for name, figure in found.items()} | {"passed": treatment.passed}

    seconds = {"prepare_cpu_s": round(prepared - started), "trial_cpu_s": round(time.process_time() - prepared)}
    others = {"prediction": figures("prediction"), "scenarios": verdict.scenarios, "plan": verdict.plan}
    print(json.dumps(figures("uncertainty") | others | seconds))


if __name__ == "__main__":
    main()
