"""The standard Jenga trial: what is made before the lock, and the plan."""

import shutil
from collections.abc import Callable
from pathlib import Path

from contract_gateway.config import CONFIGS, load_config
from contract_gateway.evaluation.trial.plan import Plan, Validation, draw_scenarios, read_json, write_plan
from contract_gateway.fitting import fit_gate
from contract_gateway.jenga import demonstrations, validation
from contract_gateway.jenga.scenarios import FAMILIAR, UNFAMILIAR
from contract_gateway.jenga.scene import SECONDS, Scene
from contract_gateway.jenga.scorers import TowerPrediction, TowerUncertainty
from contract_gateway.jenga.state import AIM, CHANNEL
from contract_gateway.progress import console
from contract_gateway.training.act import train_act
from safety_gate.errors import Refusal

TREATMENTS = {"uncertainty": TowerUncertainty.name, "prediction": TowerPrediction.name}
FALSE_BLOCK_RATE = 0.025  # for both treatments: half of the success that may be lost, leaving half for strange towers
FAMILIAR_ROUNDS, UNFAMILIAR_ROUNDS = 6, 14  # 132 and 70 scenarios


def prepare(folder: Path, rounds: int = 4, steps: int = 4000) -> None:
    """Goes on from the first thing that `folder` lacks."""
    folder.mkdir(parents=True, exist_ok=True)

    def make(name: str, maker: Callable[[Path], object]) -> Path:
        """Each thing gets its name only once it is whole."""
        if not (folder / name).exists():
            console.print(f"Making {folder / name}")
            draft = folder / ".draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            maker(draft / name)
            (draft / name).rename(folder / name)
            draft.rmdir()
        return folder / name

    def gate(name: str, *scorers: str, runs: Path | None = None, shadow: bool = False) -> Path:
        # Few runs cannot support the rate, and then the default is the lowest that they can.
        rate = FALSE_BLOCK_RATE if runs and rounds > 2 else None
        return make(
            f"{name}.gate",
            lambda path: fit_gate(
                [shown],
                path,
                cameras=(),
                false_block_rate=rate,
                units="degrees",
                calibrate_on=[runs] if runs else (),
                shadow=shadow,
                scorers=scorers,
                built_in=False,
            ),
        )

    config = make("jenga.yaml", lambda path: shutil.copy(CONFIGS / "jenga.yaml", path))
    make("validation.json", _validate)
    shown = make("demonstrations", lambda path: demonstrations.record(path, rounds))
    policy = make("policy", lambda path: train_act(shown, path, CHANNEL, AIM, steps))
    rehearsal = load_config(config, str(policy), gate("rehearsal", *TREATMENTS.values(), shadow=True))
    runs = make("rehearsals", lambda path: demonstrations.rehearse(path, rounds, rehearsal))
    gate("control", *TREATMENTS.values(), runs=runs, shadow=True)
    for name, scorer in TREATMENTS.items():
        gate(name, scorer, runs=runs)


def plan(folder: Path, trial: Path, seed: int) -> Plan:
    familiar = {regime: FAMILIAR_ROUNDS * share for regime, share in FAMILIAR.items()}
    unfamiliar = {regime: UNFAMILIAR_ROUNDS * share for regime, share in UNFAMILIAR.items()}
    checked = read_json(folder / "validation.json", Validation, "`contract-gateway jenga prepare` makes it.")
    return write_plan(
        trial,
        folder / "jenga.yaml",
        str(folder / "policy"),
        folder / "control.gate",
        {name: folder / f"{name}.gate" for name in TREATMENTS},
        draw_scenarios(familiar, unfamiliar, seed),
        scene=f"{Scene.__module__}:{Scene.__name__}",
        seconds=SECONDS,
        validations=[checked],
    )


def _validate(path: Path) -> None:
    result = validation.validate(validation.renderings(0), simulated=True)
    if not result.passed:
        raise Refusal(f"The tower vision failed its validation, so no trial would count.\n{result.describe()}")
    result.save(path)
