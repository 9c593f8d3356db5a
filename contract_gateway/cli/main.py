"""The command's entry point. Each command imports what it needs when it runs, which keeps `--help` quick."""

import sys

import typer

from contract_gateway.cli import arm, fit, inspect, jenga, live, outcome, replay, trial
from contract_gateway.cli.audit import audit, certify_target
from contract_gateway.cli.diagnose import diagnose
from contract_gateway.cli.export import export
from contract_gateway.cli.init import init
from contract_gateway.cli.status import status

app = typer.Typer(
    help="A gate between a learned policy and a real arm.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    live.demo,
    live.run,
    init,
    fit.fit,
    replay.replay,
    diagnose,
    audit,
    certify_target,
    inspect.inspect,
    export,
    live.policy,
    live.keys,
    arm.doctor,
    status,
    live.stop,
    live.reset,
    live.recover,
    arm.release,
    live.new_episode,
):
    app.command()(command)
app.add_typer(outcome.app, name="outcome")
app.add_typer(trial.app, name="trial")
app.add_typer(jenga.app, name="jenga")

EXTRAS = {
    "distributed": "dask",
    "mujoco": "sim",
    "sklearn": "baseline",
    "rustypot": "arm",
    "lerobot": "lerobot",
    "torch": "lerobot",
}


def main() -> None:
    try:
        app(fit.spread(sys.argv[1:]), prog_name="contract-gateway")
    except Exception as error:
        from safety_gate.errors import Refusal

        if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS:
            print(f'This needs {error.name}. In the checkout: pip install ".[{EXTRAS[error.name]}]"', file=sys.stderr)
        elif isinstance(error, RuntimeError) and "home directory" in str(error):
            print("A path starts with ~NAME, and there is no such user.", file=sys.stderr)
        elif isinstance(error, Refusal | OSError):
            print(error, file=sys.stderr)
        else:
            raise
        sys.exit(2)
