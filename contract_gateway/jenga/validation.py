"""Checks the tower vision against towers whose truth is known. A trial counts only after 20 of 20."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import yaml

from contract_gateway.contract import images
from contract_gateway.evaluation.trial.plan import Validation
from contract_gateway.jenga.geometry import LAYERS, SLOTS
from contract_gateway.jenga.state import CAMERA, CHANNEL, EMPTY, OCCUPIED, UNKNOWN, TowerState
from contract_gateway.jenga.vision import TowerReader
from contract_gateway.recordings.files import reading
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

CASES = 20
TOLERANCE = 1.0  # degrees of lean
REGIMES = ("leaning", "near_collapse", "off_centre", "steep", "dim")

Place = tuple[Annotated[int, msgspec.Meta(ge=0, lt=LAYERS)], Annotated[int, msgspec.Meta(ge=0, lt=SLOTS)]]


class Truth(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    picture: str
    target: Place  # layer, slot
    lean: tuple[float, float] = (0.0, 0.0)  # degrees toward +x and +y
    gaps: tuple[Place, ...] = ()


class Reconstruction(msgspec.Struct, frozen=True):
    picture: str
    lean_error: float | None
    faults: list[str]


class Result(Validation, frozen=True):
    reconstructions: tuple[Reconstruction, ...] = ()

    def describe(self) -> str:
        lines = [f"{each.picture}: {fault}" for each in self.reconstructions for fault in each.faults]
        errors = [each.lean_error for each in self.reconstructions if each.lean_error is not None]
        lines.append(f"{self.correct} of {self.cases} towers were read correctly; it takes all of {CASES} or more.")
        if errors:
            lines.append(
                f"The lean was off by {np.mean(errors):.2f} degrees on average, and {max(errors):.2f} at most."
            )
        return "\n".join(lines)

    def save(self, path: Path) -> None:
        with path.open("xb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))


def validate(cases: Iterable[tuple[Truth, Pixels]], simulated: bool) -> Result:
    found = tuple(_compare(truth, picture) for truth, picture in cases)
    return Result(CHANNEL, len(found), sum(not each.faults for each in found), simulated, found)


def photographs(path: Path) -> Iterator[tuple[Truth, Pixels]]:
    """From a YAML list of `Truth`, whose pictures count from its folder."""
    with reading(path, "docs/jenga.md shows its form.", yaml.YAMLError, msgspec.ValidationError, RecursionError):
        truths = msgspec.convert(yaml.safe_load(path.read_bytes()), list[Truth])
    for truth in truths:
        try:
            yield truth, images.from_compressed((path.parent / truth.picture).read_bytes())
        except Refusal as refusal:
            raise Refusal(f"{path.parent / truth.picture}: {refusal}.") from None


def renderings(seed: int) -> Iterator[tuple[Truth, Pixels]]:
    from contract_gateway.jenga.scene import Scene

    for number, regime in zip(range(seed * CASES, (seed + 1) * CASES), itertools.cycle(REGIMES)):
        with closing(Scene(number, regime)) as scene:
            gaps = tuple((int(layer), int(slot)) for layer, slot in np.argwhere(~scene.tower.present))
            x, y = np.degrees(scene.lean)
            yield Truth(f"{regime} {number}", scene.tower.target, (x, y), gaps), scene.render(CAMERA)


def _compare(truth: Truth, picture: Pixels) -> Reconstruction:
    estimate = TowerReader().read(picture)
    if estimate.problem:
        return Reconstruction(truth.picture, None, [estimate.problem])
    tower, faults = TowerState.unpack(np.array(estimate.values)), []
    words = {EMPTY: "empty", UNKNOWN: "unknown", OCCUPIED: "occupied"}
    for place, value in np.ndenumerate(tower.slots.reshape(LAYERS, SLOTS)):
        if value != (EMPTY if place in truth.gaps else OCCUPIED):
            faults.append(f"layer {place[0]}, slot {place[1]} was read as {words[value]}.")
    if (tower.layer[0], tower.slot[0]) != truth.target:
        faults.append(f"the target was read as layer {tower.layer[0]:g}, slot {tower.slot[0]:g}.")
    error = float(np.linalg.norm(tower.lean - truth.lean))
    if not error <= TOLERANCE:
        faults.append(f"the lean is off by {error:.1f} degrees.")
    return Reconstruction(truth.picture, error, faults)
