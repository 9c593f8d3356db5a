"""Recordings in, a locked gate file out."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from rich.progress import Progress

import safety_gate
from contract_gateway.config import Config
from contract_gateway.contract.declaration import Schema, Statistics, Units
from contract_gateway.contract.units import JointMap
from contract_gateway.hardware.calibration import Calibration, ranges
from contract_gateway.lerobot_plugin.evidence import marked_episodes
from contract_gateway.progress import bars, console
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.recordings.gate_file import GateFile, Provenance, Source, refuse_existing, write_gate
from contract_gateway.recordings.names import printable
from contract_gateway.recordings.selection import Selection, parse_data
from contract_gateway.scorers import scorer_type
from contract_gateway.terms import workspace
from safety_gate.errors import Refusal
from safety_gate.guidance.fitting import fit_guidance
from safety_gate.layout import Floats, Layout, guess_degree, is_gripper
from safety_gate.limits import Workspace
from safety_gate.scorers import BUILT_IN
from safety_gate.scorers.student import Student
from safety_gate.steps import Episode


def fit_gate(
    data: Sequence[Path],
    output: Path,
    *,
    episodes: Sequence[int] | None = None,
    cameras: Sequence[str] | None = None,
    false_block_rate: float | None = None,
    units: Units | None = None,
    calibration: Calibration | None = None,
    calibrate_on: Sequence[Path] = (),
    shadow: bool = False,
    scorers: Sequence[str] = (),
    teacher: str | None = None,
    built_in: bool = True,
    guidance: bool = False,
    config: Config | None = None,
) -> GateFile:
    """`episodes` picks from each of `data`, and any path may end in its own `@0-3,7`. `config` maps a bag's topics.

    `scorers` are added to the built-in ones.
    """
    refuse_existing(output)
    if not built_in and (teacher or not scorers):
        raise Refusal("--no-built-in needs a --scorer, and takes no --teacher.")
    kinds = list(dict.fromkeys([*(BUILT_IN if built_in else ()), *map(scorer_type, scorers)]))
    first = Selection.of(data[0], episodes, cameras, config)
    schema = replace(first.schema, units=units, calibration=calibration or {})
    wanted = replace(schema, units=first.schema.units or units)
    if calibration and set(calibration) != set(schema.joints):
        raise Refusal(f"The calibration has {', '.join(calibration)}, but the data has {', '.join(schema.joints)}.")
    if calibration and not units:
        raise Refusal("--calibration needs --units as well: degrees, or normalized for LeRobot's -100..100.")
    fitted = [first, *(Selection.matching(path, episodes, wanted, str(data[0]), config) for path in data[1:])]
    held_out = [Selection.matching(path, None, wanted, str(data[0]), config) for path in calibrate_on]
    fitted = [_unmarked(each, parse_data(path, episodes)[1]) for each, path in zip(fitted, data, strict=True)]
    held_out = [_unmarked(each, parse_data(path)[1]) for each, path in zip(held_out, calibrate_on, strict=True)]
    _check_sources([*fitted, *held_out], units)
    if teacher is not None:
        kinds[kinds.index(Student)] = _student(teacher, fitted[0])

    with bars() as progress:
        training, runs = _read(fitted, progress), _read(held_out, progress)
        for selection in (*fitted, *held_out):
            for note in selection.dataset.notes:
                console.print(printable(f"{selection.dataset.root.name}: {note}"))
        if len({min(guess_degree(schema.joints, episode.states)) < 1 for episode in (*training, *runs)}) > 1:
            raise Refusal("Some episodes are in radians and some are not. Pass --config to convert a bag's.")
        states = np.concatenate([episode.states for episode in training])
        layout = Layout(
            schema.joints, schema.rate, _degree(schema.joints, states, units), tuple(schema.cameras), schema.estimates
        )
        guide = fit_guidance(layout, training, _tasks(fitted)) if guidance else None
        task = progress.add_task("Calibrating")
        model = safety_gate.fit(
            layout,
            training,
            calibrate_on=runs,
            false_block_rate=false_block_rate,
            shadow=shadow,
            scorers=kinds,
            workspace=_workspace(schema),
            progress=lambda done, total: progress.update(task, completed=done, total=total),
        )
    statistics = Statistics(tuple(states.mean(axis=0).tolist()), tuple(states.std(axis=0).tolist()))
    return write_gate(output, model, Provenance(schema, statistics, _sources(fitted), _sources(held_out)), guide)


def _check_sources(selections: Sequence[Selection], units: Units | None) -> None:
    uses = Counter((each.dataset.root.resolve(), index) for each in selections for index in each.indices)
    if max(uses.values(), default=1) > 1:
        raise Refusal("The same data is given twice. Calibration needs episodes that the scorers were not fitted on.")
    for each in selections:
        if units and each.dataset.schema.units not in (None, units):
            raise Refusal(f"{each.dataset.root} is read in {each.dataset.schema.units}. Check --units and --config.")


def _unmarked(selection: Selection, named: Sequence[int] | None) -> Selection:
    """A fault would be learned as normal, so an episode that was marked as it was recorded stays only if `named`."""
    data = selection.dataset
    marked = marked_episodes(data) if isinstance(data, Dataset) else {}
    for index in sorted(marked.keys() & set(selection.indices)):
        fate = "used, as asked" if named else "left out"
        console.print(
            printable(f"Episode {index} of {data.root.name} is marked and {fate}: {marked[index][0]}"), markup=False
        )
    kept = tuple(index for index in selection.indices if named or index not in marked)
    if not kept:
        raise Refusal(f"Every episode of {data.root} is marked. Record more, or name those to use with --episodes.")
    return dataclasses.replace(selection, indices=kept)


def _student(teacher: str, selection: Selection) -> type[Student]:
    if not selection.schema.cameras:
        raise Refusal("--teacher needs a camera, and there is none in this data or in --cameras. Leave it out.")
    try:
        from contract_gateway.training.student import distil
        from contract_gateway.training.teacher import Teacher
    except ModuleNotFoundError as error:
        raise Refusal(f"--teacher needs {error.name}. Install contract_gateway[teacher].") from error
    return distil(Teacher(teacher), selection.dataset, selection.indices, list(selection.schema.cameras))


def _read(selections: Sequence[Selection], progress: Progress) -> list[Episode]:
    episodes: list[Episode] = []
    task = progress.add_task("Reading", total=sum(len(each.indices) for each in selections), visible=bool(selections))
    for selection in selections:
        # Videos decode side by side. A bag is one stream.
        filmed = isinstance(selection.dataset, Dataset) and selection.schema.cameras
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for episode in (pool.map if filmed else map)(selection.finite_episode, selection.indices):
                episodes.append(episode)
                progress.advance(task)
    return episodes


def _tasks(selections: Sequence[Selection]) -> list[str]:
    """Of each episode. A bag names none."""
    episodes = [(each.dataset, index) for each in selections for index in each.indices]
    return [data.task(index) if isinstance(data, Dataset) else "" for data, index in episodes]


def _sources(selections: Sequence[Selection]) -> tuple[Source, ...]:
    return tuple(
        Source(each.dataset.root.resolve().name, each.indices, sum(map(each.dataset.length, each.indices)))
        for each in selections
    )


def _degree(joints: tuple[str, ...], states: Floats, units: Units | None) -> tuple[float, ...]:
    """Stated units are checked against the data, since a wrong word here would move the arm by a wrong amount."""
    guessed = guess_degree(joints, states)
    if units is None:
        return guessed
    reach = float(np.abs(states[:, [not is_gripper(joint) for joint in joints]]).max(initial=0.0))
    low, high = {"radians": (0, math.tau), "normalized": (math.tau, 101), "degrees": (math.tau, 361)}[units]
    if not low <= reach <= high:
        raise Refusal(f"The arm's joints reach {reach:.4g} in this data, which cannot be {units}. Check --units.")
    return (math.radians(1) if units == "radians" else 1.0,) * len(joints)


def _workspace(schema: Schema) -> Workspace | None:
    """Forward kinematics needs angles, which -100..100 gives only with the calibration."""
    if schema.units is None or (schema.units == "normalized" and not schema.calibration):
        return None
    known: Mapping[str, tuple[float, float]] = ranges(schema.calibration, schema.units)
    ends = {joint: known.get(joint, (-1.0, 1.0)) for joint in schema.joints}
    return workspace(ends, JointMap.between(ends, schema.units))
