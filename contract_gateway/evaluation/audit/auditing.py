"""A policy in, an audit out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from contract_gateway.config import CONFIGS, Config, PolicySection, load_config
from contract_gateway.contract import handshake
from contract_gateway.contract.declaration import Declaration, Offer, Schema
from contract_gateway.evaluation.audit import results, situations, verdicts
from contract_gateway.evaluation.audit.probing import Probing, average
from contract_gateway.evaluation.audit.results import Audit, Measure
from contract_gateway.evaluation.audit.subject import Subject
from contract_gateway.policies.base import Policy
from contract_gateway.policies.checkpoint import find_checkpoint, read_checkpoint
from contract_gateway.recordings.dataset import Dataset
from contract_gateway.robot import Robot
from safety_gate.channels import default_max_age
from safety_gate.errors import Refusal
from safety_gate.estimate import UNITS
from safety_gate.events import JOINTS
from safety_gate.layout import Layout, guess_degree

SCENE = CONFIGS / "sim_estimates.yaml"
LEAST_ACTED = 4  # situations; with fewer, one near call would decide a site
MOST_NOISE = 0.5  # D_A between repeats, past which no intervention could show
KEPT = 0.1  # the share of obligation tests that may fail, for separation to count


def audit(
    policy: Policy,
    data: Path | None = None,
    config: Config | None = None,
    count: int = 24,
    episodes: int = 12,
    seed: int = 0,
) -> Audit:
    """On `count` steps of the dataset `data`, or else in the look-alike scene, with `episodes` in closed loop too.

    `config` is the robot whose channels and queries are on offer.
    """
    declared = policy.declaration
    if data:
        dataset = Dataset(data)
        shown, source = situations.in_dataset(dataset, declared.schema, count, seed), dataset.root.name
        robot = Robot.from_config(config).schema if config else situations.offered_by(dataset, declared.queries)
    else:
        config = _scene(declared.schema, config)
        shown, source = situations.in_scene(declared.schema, count, seed), "the simulated look-alike scene"
        robot = Robot.from_config(config).schema
    whole = handshake.completed(declared, robot)
    joints, rate = whole.schema.joints, robot.rate
    layout = Layout(joints, rate, guess_degree(joints, np.array([each.here.joints for each in shown])))
    stated = Robot.from_config(config).max_age if config else {}
    limits = {name: stated.get(name, default_max_age(name, rate)) for name in (JOINTS, *declared.schema.channels)}
    probing = Probing(Subject(policy, layout, limits), _offers(robot, declared), rate)
    probing.run(shown, seed)

    measures, promises = probing.measures(), probing.promises()
    findings = tuple(verdicts.findings(robot, declared, measures, promises))
    problems = [f"The handshake refuses it. {why}" for why in handshake.consumer_differences(robot, "policy", whole)]
    problems += _untested(probing, declared, promises)
    decision, calibration = results.Decision(0, {}, average(probing.staleness)), None
    if data or config is None or not declared.schema.estimates or not episodes:
        why = (
            "a recording has no closed loop" if data else "--episodes is 0" if episodes == 0 else "it reads no estimate"
        )
        decision = replace(decision, note=f"Not run: {why}.")
    else:
        from contract_gateway.evaluation.audit import calibrating, trials

        calibration = calibrating.calibration(seed)
        try:
            decision = replace(decision, episodes=episodes, arms=trials.compare(policy, config, episodes, seed))
        except Exception as error:  # the handshake's refusal, or the policy's own
            decision = replace(decision, note="Not run: the closed loop failed.")
            problems.append(f"In closed loop: {type(error).__name__}: {error}")

    distinct = [each for each in measures if each.kind == "differ" and each.pairs]
    invariant = [each.distance for each in measures if each.kind == "same" and each.site != "safety" and each.pairs]
    safety = [each for each in measures if each.site == "safety"]
    drops = handshake.drops(robot, declared)
    return Audit(
        declared.name,
        source,
        seed,
        len(shown),
        len(probing.noise),
        probing.subject.draws,
        not problems and not any(each.broken for each in findings),
        tuple(problems),
        findings,
        results.Losses(
            sum(drop.weight for drop in drops),
            tuple(map(str, drops)),
            average([each.bits or 0.0 for each in distinct]),
            "representation" if hasattr(policy, "representation") else "actions",
            _failed(distinct),
        ),
        results.Semantic(average(invariant), average(probing.noise) or 0.0),
        _representation(probing, distinct, promises, decision, calibration),
        decision,
        results.Safety(sum(each.pairs for each in safety), sum(each.failures for each in safety)),
        tuple(measures),
    )


def own_data(section: PolicySection, policy: Policy, config: Config | None) -> Path | None:
    """What the policy learned from, where that is at hand and it is not meant for the look-alike scene."""
    if "cube" in policy.declaration.schema.estimates or (config and config.sim and config.sim.scene == "lookalike"):
        return None
    source = Path(section.source or "")
    found = read_checkpoint(source).dataset if find_checkpoint(source) else section.data or source
    return found if found and (found / "data").is_dir() and (found / "meta").is_dir() else None


def _scene(reads: Schema, config: Config | None) -> Config:
    """The scene's robot, with the cameras that the policy reads at the sizes that it wants."""
    config = config or load_config(SCENE)
    if config.sim is None or config.sim.scene != "lookalike" or "cube" not in config.estimates or not config.cameras:
        raise Refusal("This config is not the look-alike scene's, so the audit needs its robot's recordings: --data.")
    any_camera = next(iter(config.cameras.values()))
    read = {
        name: replace(config.cameras.get(name, any_camera), resize=size if any(size) else None)
        for name, size in reads.cameras.items()
    }
    return replace(config, cameras=config.cameras | read)


def _offers(robot: Schema, declared: Declaration) -> dict[str, Offer]:
    """A query that the policy claims is probed, whether or not the robot offers it."""
    offers = {name: robot.offers.get(name, Offer()) for name in declared.schema.estimates}
    return {
        n: replace(o, queries=dict.fromkeys(declared.queries.get(n, ()), 0.0) | o.queries) for n, o in offers.items()
    }


def _untested(probing: Probing, declared: Declaration, promises: Sequence[results.Promise]) -> list[str]:
    """What was not tested has not passed."""
    found = [f"It raised {error} ({times} times)." for error, times in probing.subject.errors.items()][:5]
    if len(probing.noise) < LEAST_ACTED:
        return [*found, f"It moved the arm in only {len(probing.noise)} situations. Give --data that it acts on."]
    if (average(probing.noise) or 0.0) > MOST_NOISE:
        found.append(
            "It answers one input in many ways. Have it sample from random, numpy.random or torch's generator."
        )
    tested = {(each.channel, each.when) for each in promises}
    for each in declared.obligations:
        if (each.channel, each.when) not in tested:
            found.append(f"Its promise for {each.channel} when {each.when} needs that query, and `unit:` in --config.")
    for name, offer in probing.offers.items():
        if "frame" in declared.queries.get(name, ()) and offer.unit not in UNITS:
            found.append(f"Its use of the frame of {name} was not tested. Give a --config with that channel's `unit:`.")
    return found


def _representation(
    probing: Probing,
    distinct: Sequence[Measure],
    promises: Sequence[results.Promise],
    decision: results.Decision,
    calibration: results.Calibration | None,
) -> results.Representation:
    recovered: dict[str, float] = {}
    for each in distinct:
        site = f"{each.channel}.{each.site}"
        recovered[site] = min(recovered.get(site, 1.0), 1 - (each.bits or 0.0))
    off_contract = _failed(promises)
    kept = (off_contract or 0.0) < KEPT  # to tell things apart by erratic answers is no merit
    return results.Representation(
        recovered,
        off_contract,
        tuple(promises),
        average([each.distance for each in distinct]) if kept else None,
        average(probing.worlds) if kept else None,
        average(probing.entropy) or 0.0,
        decision.arms["full"].right_grasps / decision.episodes if decision.arms else None,
        calibration,
    )


def _failed(counts: Sequence[Measure | results.Promise]) -> float | None:
    pairs = sum(each.pairs for each in counts)
    return sum(each.failures for each in counts) / pairs if pairs else None
