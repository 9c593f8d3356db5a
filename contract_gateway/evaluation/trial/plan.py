"""Everything about a trial that is fixed before its first run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from contract_gateway.config import Config, load_config
from contract_gateway.recordings.files import reading
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal

PLAN, CONTROL = "plan.json", "control"
MAX_SCENARIOS = 10_000
SEEDS = (2**32, 2**52)  # above any seed that one would type while developing, and exact in any JSON reader

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Document = TypeVar("Document")


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Criteria(Part, frozen=True):
    min_reduction: Share = 0.8  # of the control arm's collapses
    max_safe_blocked: Share = 0.1  # of the scenarios that succeeded in the control arm
    max_success_loss: Share = 0.05  # of all scenarios
    alpha: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.05  # shared among the treatments


class Scenario(Part, frozen=True):
    regime: str
    seed: int
    familiar: bool


class Validation(msgspec.Struct, frozen=True):
    """How an estimator did on cases whose truth was known."""

    estimate: str
    cases: int
    correct: int
    simulated: bool = False

    @property
    def passed(self) -> bool:
        return self.correct == self.cases >= 20


class Arm(Part, frozen=True):
    gate: str
    digest: str


class Plan(Part, frozen=True):
    """Paths count from the trial's folder. `scene` is `module:Class`, or None for a physical arm."""

    config: str
    policy: str
    setup: str  # the digest of the config and of the policy's files
    scene: str | None
    seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)]
    arms: dict[str, Arm]  # the control first
    scenarios: Annotated[tuple[Scenario, ...], msgspec.Meta(min_length=1, max_length=MAX_SCENARIOS)]
    criteria: Criteria = Criteria()
    validations: tuple[Validation, ...] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()

    @property
    def treatments(self) -> list[str]:
        return [name for name in self.arms if name != CONTROL]

    def configure(self, folder: Path, arm: str) -> Config:
        """One arm's config, unless something that the plan names has changed since."""
        own = _is_file(folder / self.policy)
        policy = str(folder / self.policy) if own else self.policy
        config = load_config(folder / self.config, policy, folder / self.arms[arm].gate)
        gate = Terms.from_config(config).gate
        if gate is None or gate.digest != self.arms[arm].digest:
            raise Refusal(f"{config.gate} is not the gate that was planned. Put that one back, or plan a new trial.")
        if _setup(folder / self.config, config) != self.setup:
            raise Refusal("The config or the policy has changed since the plan. Put it back, or plan a new trial.")
        return config


def draw_scenarios(familiar: Mapping[str, int], unfamiliar: Mapping[str, int], seed: int) -> tuple[Scenario, ...]:
    """So many of each regime, shuffled, so that drift over a long trial does not fall on one regime."""
    counts = {**familiar, **unfamiliar}
    if both := set(familiar) & set(unfamiliar):
        raise Refusal(f"{', '.join(sorted(both))} cannot be both familiar and unfamiliar.")
    if min(counts.values(), default=0) < 1 or sum(counts.values()) > MAX_SCENARIOS:
        raise Refusal(f"A trial needs one or more scenarios of each regime, and at most {MAX_SCENARIOS} in all.")
    random = np.random.default_rng(seed)
    regimes = random.permutation(np.repeat(list(counts), list(counts.values()))).tolist()
    return tuple(Scenario(regime, int(random.integers(*SEEDS)), regime in familiar) for regime in regimes)


def write_plan(
    folder: Path,
    config: Path,
    policy: str | None,
    control: Path,
    treatments: Mapping[str, Path],
    scenarios: Sequence[Scenario],
    *,
    scene: str | None = None,
    seconds: float = 20.0,
    criteria: Criteria | None = None,
    validations: Sequence[Validation] = (),
) -> Plan:
    if not treatments or not all(name.isidentifier() and name.lower() != CONTROL for name in treatments):
        raise Refusal(f"A trial needs one or more treatments, each named by one word other than `{CONTROL}`.")
    folder, arms = folder.expanduser().resolve(), {}
    for name, path in {CONTROL: control, **treatments}.items():
        loaded = load_config(config, policy, path)
        gate = Terms.from_config(loaded).gate
        if gate is None or gate.model.shadow != (name == CONTROL):
            raise Refusal(
                f"{path} cannot be the gate of {name}: the control, and only it, takes one fitted with --shadow."
            )
        arms[name] = Arm(os.path.relpath(gate.path.resolve(), folder), gate.digest)
    source = loaded.policy.source
    if not source:
        raise Refusal("A trial needs a policy. Give --policy, or `policy: source:` in the config.")
    if ":" not in source and not Path(source).exists():
        raise Refusal(f"There is no policy {source}. Correct --policy.")
    for name in loaded.estimates:
        if not any(each.estimate == name and each.passed and (scene or not each.simulated) for each in validations):
            raise Refusal(
                f"The trial rests on the estimate `{name}`, which has not passed its validation on this rig: "
                "20 or more cases, all correct. Give the result with --validation."
            )
    config = config.expanduser().resolve()
    source = os.path.relpath(Path(source).resolve(), folder) if _is_file(Path(source)) else source
    facts = os.path.relpath(config, folder), source, _setup(config, loaded), scene, seconds, arms, tuple(scenarios)
    plan = Plan(*facts, criteria or Criteria(), tuple(validations))
    try:
        plan = msgspec.json.decode(msgspec.json.encode(plan), type=Plan)
    except msgspec.ValidationError as error:
        raise Refusal(f"The plan cannot be made: {error}.") from None
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (folder / PLAN).open("xb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(plan)))
    except FileExistsError:
        raise Refusal(f"{folder} already has a plan, and a plan is never changed. Name a new folder.") from None
    return plan


def read_plan(folder: Path) -> Plan:
    plan = read_json(folder / PLAN, Plan, "`contract-gateway trial plan` makes one.")
    if next(iter(plan.arms), None) != CONTROL or not plan.treatments or not all(map(str.isidentifier, plan.arms)):
        raise Refusal(f"{folder / PLAN} must list the arm `{CONTROL}`, then treatments. Plan a new trial.")
    return plan


def read_json(path: Path, kind: type[Document], way_on: str) -> Document:
    with reading(path, way_on, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(path.read_bytes(), type=kind)


def _file_of(source: Path) -> Path:
    """A policy may be `file.py:Class`."""
    return source if source.exists() else source.with_name(source.name.partition(":")[0] or "?")


def _is_file(source: Path) -> bool:
    return _file_of(source).exists()


def _setup(path: Path, config: Config) -> str:
    """A policy that is a module or a server is known by its name alone."""
    digest, root = hashlib.sha256(path.read_bytes()), _file_of(Path(config.policy.source or "?"))
    for file in filter(Path.is_file, [root, *sorted(root.rglob("*"))]):
        with file.open("rb") as content:
            while block := content.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
