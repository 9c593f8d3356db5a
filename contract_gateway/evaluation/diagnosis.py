"""Diagnoses each episode of a recording against a gate file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from contract_gateway.config import Config
from contract_gateway.progress import bars
from contract_gateway.recordings.gate_file import GateFile
from contract_gateway.recordings.selection import Selection
from safety_gate.diagnosis.diagnoser import Diagnoser
from safety_gate.diagnosis.finding import Finding
from safety_gate.errors import Refusal
from safety_gate.steps import Episode

Method = Literal["history", "ridge", "joint", "conditional"]


class Diagnosed(msgspec.Struct):
    index: int
    fault: Finding | None


def diagnose(
    data: Path,
    gate: GateFile,
    episodes: Sequence[int] | None = None,
    method: Method = "history",
    fit_on: Path | None = None,
    config: Config | None = None,
) -> list[Diagnosed]:
    """Every method but `history` is a published baseline, which is fitted on the good runs in `fit_on`."""
    if (method == "history") == (fit_on is not None):
        raise Refusal("--fit-on DATA and --method ridge, joint or conditional go together. Give both or neither.")
    schema = msgspec.structs.replace(gate.provenance.schema, cameras={}, estimates={})
    selection = Selection.matching(data, episodes, schema, "the gate file", config)
    judge: Callable[[Episode], Finding | None]
    if method != "history" and fit_on is not None:
        from contract_gateway.evaluation.baseline_diagnosis import Baseline

        good = Selection.matching(fit_on, None, schema, "the gate file", config)
        runs = [good.finite_episode(index) for index in good.indices]
        baseline = Baseline(gate.model.layout, runs, gate.model.calibration.false_block_rate)
        judge = lambda episode: baseline.diagnose(episode)[method]  # noqa: E731
    elif gate.model.diagnosis:
        judge = Diagnoser(gate.model.layout, gate.model.diagnosis).diagnose
    else:
        raise Refusal(f"{gate.path} holds no model of how the arm follows commands. Make one with `fit`.")
    with bars() as progress:
        indices = progress.track(selection.indices, description="Diagnosing")
        return [Diagnosed(index, judge(selection.finite_episode(index))) for index in indices]
