"""A calibrated outcome model becomes one more certificate of a gate, always in a new file."""

from dataclasses import replace
from pathlib import Path

import msgspec

from contract_gateway.grasping.motion import UNITS
from contract_gateway.recordings.gate_file import GateFile, Provenance, write_gate
from contract_gateway.sim.arm import JOINTS
from safety_gate.errors import Refusal
from safety_gate.model import GateModel
from safety_gate.outcome.certifier import CHANNEL, OutcomeCertifier
from safety_gate.outcome.model import OutcomeModel
from safety_gate.scorers.base import Arrays


def check_grasps(model: OutcomeModel) -> None:
    if (size := model.candidates.shape[1]) != 3:
        raise Refusal(f"A gate certifies grasps of 3 values (across, along, twist); this model's actions have {size}.")


def lock(path: Path, model: OutcomeModel, gate: GateModel, provenance: Provenance, guidance: Arrays) -> GateFile:
    """Everything else in `gate` stays as it was locked. An outcome model that it had is replaced."""
    check_grasps(model)
    schema = provenance.schema
    if schema.joints != JOINTS or schema.units != "degrees":
        raise Refusal(f"Grasps are read from one SO-101 in degrees: {', '.join(JOINTS)}. Fit with --units degrees.")
    layout = msgspec.structs.replace(gate.layout, estimates=gate.layout.estimates | {CHANNEL: 0})
    schema = msgspec.structs.replace(schema, estimates=layout.estimates)
    arrays = model.changed(joint_scale=1 / UNITS.scale, joint_offset=-UNITS.offset / UNITS.scale).arrays
    others = [certifier for certifier in gate.certifiers if certifier.name != OutcomeCertifier.name]
    locked = replace(gate, layout=layout, certifiers=(*others, OutcomeCertifier(layout, arrays))).lock(gate.calibration)
    return write_gate(path, locked, msgspec.structs.replace(provenance, schema=schema), guidance)
