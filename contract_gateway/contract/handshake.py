"""The three-way agreement between the robot, its consumer and the gate file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from contract_gateway.contract import queries
from contract_gateway.contract.declaration import Declaration, Offer, Schema, Statistics
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS, Driver
from safety_gate.layout import Layout

MAX_HISTORY = 16
UNPROVEN = (
    "training data: the consumer does not state its joints, rate or picture sizes, and its statistics do not show that "
    "it was trained on the gate's data. Copy its training data's `meta` folder into the checkpoint's folder."
)


class Busy(Refusal):
    """Another consumer holds control."""


class Drop(NamedTuple):
    """A channel that a consumer does not read, or a query on offer that none of its own subsumes."""

    channel: str
    query: str  # "" for the whole channel
    weight: float

    def __str__(self) -> str:
        return f"{self.channel}.{self.query}" if self.query else self.channel


def drops(robot: Schema, consumer: Declaration) -> list[Drop]:
    """The weights add up to the declared loss. A channel weighs as much as its queries, or 1 if it has none."""
    found = []
    for name in robot.channels:
        offered = robot.offers[name].queries if name in robot.offers else {}
        if name in consumer.schema.channels:
            asked = consumer.queries.get(name, ())
            found += [
                Drop(name, query, weight) for query, weight in offered.items() if not queries.covers(asked, query)
            ]
        else:
            found.append(Drop(name, "", sum(offered.values()) if offered else 1.0))
    return found


def gate_differences(robot: Schema, gate: Schema) -> Iterator[str]:
    """Why this gate file cannot guard this robot."""
    if gate.units is None:
        yield "units: the gate file has none bound in. Fit it again with --units."
    yield from schema_differences(robot, gate, "the gate file")
    if robot.calibration and not gate.calibration:
        yield "calibration: the gate file has none bound in. Fit it again with --calibration."
    elif gate.calibration and not robot.calibration:
        yield "calibration: the gate file is bound to one, but the robot's config names none."
    for joint in robot.calibration if gate.calibration else ():
        now, then = robot.calibration[joint], gate.calibration.get(joint, {})
        if changes := [f"{key} {then.get(key)} to {value}" for key, value in now.items() if then.get(key) != value]:
            yield f"calibration: {joint} changed after the gate was locked ({', '.join(changes)}). Fit a new gate."


def consumer_differences(robot: Schema, mode: Driver, consumer: Declaration) -> Iterator[str]:
    """Why this consumer cannot drive this robot."""
    if consumer.driver == "policy" and mode != "policy":
        yield "mode: the robot is in teleoperation mode, and a policy runs only behind a locked gate."
    if consumer.schema.units is None and (consumer.driver != "policy" or consumer.statistics is None):
        yield "units: the consumer states neither its units nor the statistics of its training data."
    yield from schema_differences(robot, consumer.schema, "the consumer")
    read = consumer.schema.channels
    for drop in drops(robot, consumer):
        if str(drop) not in consumer.dropped:
            topic = "queries" if drop.query else "channels"
            yield f"{topic}: the consumer does not read {drop}. List it under `policy: dropped:` to run without it."
    yield from _estimate_differences(robot, consumer)
    for name in consumer.optional:
        if name not in read:
            yield f"optional: {name} is not a camera or estimate that the consumer reads."
    for name in consumer.dropped:
        if name in read:
            yield f"dropped: the consumer reads {name}, so it cannot be dropped."
    for name, age in consumer.max_age.items():
        if (name != JOINTS and name not in read) or not age > 0:
            yield f"max_age: {age} for {name} is not a positive age of a channel that the consumer reads."
    if not 1 <= consumer.history <= MAX_HISTORY:
        yield f"history: {consumer.history} ticks is outside 1 to {MAX_HISTORY}."


def _estimate_differences(robot: Schema, consumer: Declaration) -> Iterator[str]:
    read = consumer.schema.estimates
    for name, asked in consumer.queries.items():
        if name not in read:
            yield f"queries: {name} is not an estimate that the consumer reads."
        for query in asked:
            if not queries.is_query(query):
                yield f"queries: {query!r} of {name} is none of {queries.KNOWN}."
    for each in consumer.obligations:
        if each.channel not in read:
            yield f"obligations: {each.channel} is not an estimate that the consumer reads."
        if each.when == "old" and not 0 < each.age < np.inf:
            yield f"obligations: the age from which {each.channel} is old must be above 0, not {each.age}."
    for name in read:
        version, known = robot.offers.get(name, Offer()).version, consumer.versions.get(name, (1,))
        if version not in known:
            yield (
                f"version: {name} has version {version}, and the consumer reads {', '.join(map(str, known))}. "
                "Upgrade the consumer, or wrap it in an adapter."
            )


def schema_differences(robot: Schema, other: Schema, who: str, we: str = "the robot") -> Iterator[str]:
    if other.version != robot.version:
        yield f"version: {we} speaks contract version {robot.version}, {who} {other.version}. Upgrade the older one."
    if other.joints != robot.joints:
        what = "joint order" if sorted(other.joints) == sorted(robot.joints) else "joints"
        yield f"{what}: {we} has {', '.join(robot.joints)}; {who} has {', '.join(other.joints)}."
    if None not in (other.units, robot.units) and other.units != robot.units:
        yield f"units: {we} has {robot.units}, {who} {other.units}. `units:` in the config converts."
    if not abs(other.rate - robot.rate) <= 0.01 * robot.rate:
        yield f"rate: {we} has {robot.rate:g} steps a second, {who} {other.rate:g}."
    for camera, (width, height) in other.cameras.items():
        if camera not in robot.cameras:
            yield f"cameras: {who} needs {camera}, but {we} has {', '.join(robot.cameras) or 'none'}."
        elif robot.cameras[camera] != (width, height):
            offered = "x".join(map(str, robot.cameras[camera]))
            yield f"shape: {camera} is {offered} for {we}, {width}x{height} for {who}. `resize:` converts."
    for name, size in other.estimates.items():
        if robot.estimates.get(name) != size:
            offered = f"{robot.estimates[name]} values" if name in robot.estimates else "no such channel"
            yield f"estimates: {who} needs {name} with {size} values, but {we} has {offered}."


def statistics_differences(layout: Layout, gate: Statistics, consumer: Statistics) -> Iterator[str]:
    """Declarations can be wrong. Training data in other units or another order has other means and spreads."""
    if not len(consumer.mean) == len(consumer.std) == len(layout.joints):
        yield f"statistics: the consumer's cover {len(consumer.mean)} joints, not {len(layout.joints)}."
        return
    columns = zip(layout.joints, layout.degree, gate.mean, gate.std, consumer.mean, consumer.std, strict=True)
    for joint, degree, mean, std, its_mean, its_std in columns:
        slack = 3 * degree  # a joint that hardly moves has no meaningful spread
        if not (abs(its_mean - mean) <= std + 3 * slack and 1 / 3 <= (abs(its_std) + slack) / (std + slack) <= 3):
            yield (
                f"statistics: {joint} was {its_mean:.3g} ± {its_std:.3g} in the consumer's training data, but "
                f"{mean:.3g} ± {std:.3g} in the gate's. Fit the gate on the data that the policy was trained on."
            )


def completed(consumer: Declaration, gate: Schema) -> Declaration:
    """With whatever it leaves unstated taken from the gate. Allow it only if `same_data`."""
    schema = consumer.schema
    cameras = {name: size if any(size) else gate.cameras.get(name, size) for name, size in schema.cameras.items()}
    filled = replace(schema, joints=schema.joints or gate.joints, rate=schema.rate or gate.rate, cameras=cameras)
    return replace(consumer, schema=filled)


def same_data(layout: Layout, gate: Statistics, consumer: Statistics | None) -> bool:
    """Whether both come from one dataset, give or take a few episodes, with each joint in the same column."""
    if consumer is None or not len(consumer.mean) == len(consumer.std) == len(layout.joints):
        return False
    ours, theirs = np.array([gate.mean, gate.std]), np.array([consumer.mean, consumer.std])
    gaps = np.abs(theirs[:, :, None] - ours[:, None]).max(axis=0)  # their column, our column
    own = gaps.diagonal()
    return bool(((own <= 0.1 * ours[1] + 0.5 * np.array(layout.degree)) & (own <= gaps.min(axis=1))).all())


def listed(subject: str, differences: list[str]) -> str:
    return "\n  - ".join([f"{subject}:", *differences])
