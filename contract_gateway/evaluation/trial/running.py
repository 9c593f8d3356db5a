"""Carries a trial on from wherever it stopped."""

from pathlib import Path

from contract_gateway.evaluation.trial.plan import read_plan
from contract_gateway.evaluation.trial.records import order, recording
from contract_gateway.progress import bars


def run_trial(folder: Path) -> None:
    plan = read_plan(folder)
    with recording(folder, plan) as (done, add):
        due = order(plan)[done:]
        if not due:
            return
        if plan.scene:
            from contract_gateway.evaluation.trial.simulated import simulator

            run = simulator(folder, plan)
            with bars() as progress:
                for arm, number in progress.track(due, description="Running the trial"):
                    add(run(arm, number))
        else:
            from contract_gateway.evaluation.trial.physical import operator

            run = operator(folder, plan)
            for arm, number in due:
                add(run(arm, number))
