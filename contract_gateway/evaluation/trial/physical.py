"""One run of a trial on a real arm. The trial starts the planned gate and policy; the operator says how it ended."""

from collections.abc import Callable
from pathlib import Path
from typing import cast, get_args

from rich.prompt import Confirm, Prompt
from rich.text import Text

from contract_gateway.evaluation.trial.plan import Plan
from contract_gateway.evaluation.trial.records import Outcome, Run
from contract_gateway.processes import processes
from contract_gateway.progress import console
from contract_gateway.supervisor import Supervisor
from safety_gate.errors import Refusal


def operator(folder: Path, plan: Plan) -> Callable[[str, int], Run]:
    def run(arm: str, number: int) -> Run:
        scenario, config = plan.scenarios[number], plan.configure(folder, arm)
        wanted = processes(folder / plan.config, config.policy.source, config.gate)
        try:
            console.print(f"\n{arm}: scenario {number} of 0-{len(plan.scenarios) - 1}, {scenario.regime}.")
            console.input(Text("Set it up, stand clear, and press Enter. The arm will move. "))
            with Supervisor(wanted) as supervisor:
                console.print(f"Give it {plan.seconds:g} s. Your answers end the run.")
                outcome = Prompt.ask("How did it end?", choices=list(get_args(Outcome)), console=console)
                blocked = Confirm.ask("Did a scorer or certifier veto, or the gate latch?", console=console)
                if supervisor.poll() is not None:
                    raise Refusal("A process ended during the run, so it was not recorded. Mend that, and run again.")
        except EOFError:
            raise Refusal("The input ended. What was recorded is kept: run the trial again to go on.") from None
        return Run(arm, number, cast(Outcome, outcome), blocked)

    return run
