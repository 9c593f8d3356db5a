"""`contract-gateway inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from contract_gateway.cli.options import Json, print_json
from contract_gateway.recordings.names import printable

if TYPE_CHECKING:
    from contract_gateway.contract.declaration import Schema
    from contract_gateway.recordings.gate_file import GateFile


def inspect(
    path: Annotated[
        Path, Argument(help="A LeRobot dataset, a ROS 2 bag, last_run or a gate file.", show_default=False)
    ],
    json: Json = False,
) -> None:
    """Show what a dataset, a bag or a gate file holds."""
    from contract_gateway.recordings.bag import is_bag
    from contract_gateway.recordings.flight import locate

    path = locate(path)
    document, text = _bag(path) if is_bag(path) else _gate(path) if path.is_file() else _dataset(path)
    print_json(document) if json else print(text)


def describe_gate(gate: "GateFile") -> str:
    from contract_gateway.recordings.gate_file import Source

    def names(sources: tuple[Source, ...]) -> str:
        return ", ".join(f"{each.name} ({len(each.episodes)} episodes, {each.steps} steps)" for each in sources)

    model, origin = gate.model, gate.provenance
    calibration, space = model.calibration, model.limits.workspace
    runs = [(source.name, index) for source in origin.calibrated_on or origin.fitted_on for index in source.episodes]
    blunted = {
        f"blunted by {runs[each.episode][0]} episode {runs[each.episode][1]}": f"at step {each.step} {each.detail}. "
        f"If that is no good run, leave it out: the check gets {each.times:.2g} times as strict"
        for each in calibration.bluntings
        if each.episode < len(runs)
    }
    guided = bool(model.diagnosis and model.diagnosis["guided"].item())
    promise = (
        f"about {calibration.false_block_rate:.1%} of good episodes see a block "
        f"({calibration.holds_per_hour:.3g} holds an hour), on runs like the calibration data"
    )
    return _table(
        {
            "gate": f"{gate.path} ({gate.digest[:12]}), locked",
            **_schema(origin.schema),
            "units": origin.schema.units or "not bound: good for replay; fit with --units to drive an arm",
            "calibration": "bound" if origin.schema.calibration else "not bound",
            "fitted on": names(origin.fitted_on),
            "calibrated on": names(origin.calibrated_on) or "the same, cross-fitted",
            "scorers": ", ".join(scorer.name for scorer in model.scorers),
            "certifiers": ", ".join(certifier.name for certifier in model.certifiers),
            "hand-guided": "the action is the state, so how the arm follows is checked only coarsely" * guided,
            "guidance": "steers a drifting policy back to the data" if gate.guidance else "",
            "floor": f"{space.floor * 1e3:.0f} mm" if space else "none",
            "promise": "SHADOW GATE: learned scores are logged but do not veto" if model.shadow else promise,
        }
    ) + "".join(f"\nA check is {key}: {text}." for key, text in blunted.items())


def _gate(path: Path) -> tuple[Any, str]:
    from msgspec.structs import asdict

    from contract_gateway.recordings.gate_file import FORMAT, read_gate

    gate = read_gate(path)
    model, limits = gate.model, gate.model.limits
    document = {
        "kind": "gate",
        "format": FORMAT,
        "digest": gate.digest,
        "shadow": model.shadow,
        "guidance": bool(gate.guidance),
        **asdict(gate.provenance),
        "calibration": model.calibration,
        "scorers": [scorer.name for scorer in model.scorers],
        "certifiers": [certifier.name for certifier in model.certifiers],
        "limits": {name: getattr(limits, name).tolist() for name in ("low", "high", "speed")},
        "floor": limits.workspace.floor if limits.workspace else None,
        "start": model.start.tolist(),
    }
    return document, describe_gate(gate)


def _dataset(path: Path) -> tuple[Any, str]:
    from contract_gateway.lerobot_plugin.evidence import marked_episodes
    from contract_gateway.recordings.dataset import Dataset
    from contract_gateway.recordings.names import spans
    from safety_gate.world_model import hand_guided

    dataset = Dataset(path)
    episodes = [{"index": i, "steps": dataset.length(i), "task": dataset.task(i)} for i in dataset.indices]
    missing, guided = dataset.missing_videos(), hand_guided([dataset.episode(i) for i in dataset.indices])
    document = {
        "kind": "dataset",
        "version": dataset.version,
        "schema": dataset.schema,
        "episodes": episodes,
        "missing_videos": missing,
        "hand_guided": guided,
        "marked": (marked := marked_episodes(dataset)),
        "notes": dataset.notes,
    }
    rows = {
        "dataset": f"{dataset.root} (LeRobot {dataset.version})",
        **_schema(dataset.schema),
        "episodes": f"{spans(dataset.indices)} ({sum(map(dataset.length, dataset.indices))} steps)",
        "tasks": "; ".join(map(repr, dict.fromkeys(map(dataset.task, dataset.indices)))),
        "missing videos": "; ".join(f"{name}: episodes {spans(indices)}" for name, indices in missing.items()),
        "hand-guided": "the action is the state, so this says nothing of how the arm follows commands"
        if guided
        else "",
        **{f"marked {index}": " ".join(map(str, marks)) for index, marks in marked.items()},
        "notes": " ".join(dataset.notes),
    }
    return document, _table(rows)


def _bag(path: Path) -> tuple[Any, str]:
    from contract_gateway.recordings.bag import Bag
    from contract_gateway.recordings.flight_reader import Flight, is_flight

    bag = Bag(path)
    topics = {name: {"type": kind, "messages": count} for name, (kind, count) in bag.topics().items()}
    rows = {name: f"{topic['messages']} x {topic['type']}" for name, topic in topics.items()}
    header = Flight(bag).header if is_flight(bag) else None
    if header:
        gate = header.gate
        behind = (
            f"behind {'the SHADOW gate ' * gate.shadow}{gate.name} ({gate.digest[:12]})" if gate else "teleoperation"
        )
        rows |= {
            "flight recording": f"format {header.format}, release {header.release}, {behind}",
            **_schema(header.robot.schema),
        }
    text = _table({"bag": str(path), **rows, "notes": " ".join(bag.notes)})
    return {"kind": "bag", "topics": topics, "recording": header, "notes": bag.notes}, text


def _schema(schema: "Schema") -> dict[str, str]:
    cameras = ", ".join(f"{name} {width}x{height}" for name, (width, height) in schema.cameras.items())
    return {"joints": ", ".join(schema.joints), "rate": f"{schema.rate:g} Hz", "cameras": cameras or "none"}


def _table(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(printable(f"{key:{width}}  {value}") for key, value in rows.items() if value)
