"""Adds the target certificate to a gate, always in a new file."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from contract_gateway.contract.units import JointMap
from contract_gateway.recordings.gate_file import Provenance
from contract_gateway.sim.arm import JOINTS, RANGES
from safety_gate.errors import Refusal
from safety_gate.model import GateModel
from safety_gate.target import TargetCertifier


def with_target(
    model: GateModel, provenance: Provenance, channel: str, confidence: float = 0.8, radius: float = 0.025
) -> tuple[GateModel, Provenance]:
    """`channel` is a point, and must put `confidence` within `radius` metres of the jaws. The rest stays as locked."""
    schema = provenance.schema
    if schema.joints != JOINTS or schema.units != "degrees":
        raise Refusal(f"The jaws are located for one SO-101 in degrees: {', '.join(JOINTS)}. Fit with --units degrees.")
    if not (0.5 < confidence < 1 and 0 < radius <= 0.2):
        raise Refusal(f"A confidence of {confidence} within {radius} m is no test. Give 0.5 to 1, and up to 0.2 m.")
    if not channel or channel in ("joints", *schema.cameras) or schema.estimates.get(channel, 3) != 3:
        raise Refusal(f"{channel!r} is not an estimated channel of 3 values. Name the one that locates the object.")
    units, estimates = JointMap.between(RANGES, "degrees"), schema.estimates | {channel: 3}
    arrays = {
        "channel": np.frombuffer(channel.encode(), np.uint8),
        "confidence": np.array([confidence]),
        "radius": np.array([radius]),
        "joint_scale": 1 / units.scale,
        "joint_offset": -units.offset / units.scale,
    }
    layout = structs.replace(model.layout, estimates=estimates)
    others = [each for each in model.certifiers if each.name != TargetCertifier.name]
    model = replace(model, layout=layout, certifiers=(*others, TargetCertifier(layout, arrays))).lock(model.calibration)
    return model, structs.replace(provenance, schema=structs.replace(schema, estimates=estimates))
