"""Whether the config, the gate file, the policy and a running gateway agree."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from contract_gateway.checkup.findings import Finding, ok, problem, warning
from contract_gateway.config import Config, Link
from contract_gateway.contract import handshake
from contract_gateway.contract.declaration import Declaration
from contract_gateway.latch_file import LatchFile
from contract_gateway.link import security
from contract_gateway.link.client import LinkClient, LinkDown
from contract_gateway.link.security import local
from contract_gateway.processes import OTHER_PYTHON
from contract_gateway.robot import Robot
from contract_gateway.terms import Terms
from safety_gate.decision import Decision
from safety_gate.errors import Refusal

LOADING = 300.0  # seconds for a policy to load
RESTART = "Restart the robot with this config and gate file, or give doctor the arguments that it was started with."


def check_terms(config: Config, robot: Robot) -> tuple[Terms | None, Finding]:
    if config.sim and config.mode == "policy" and not config.gate:
        return None, ok("gate", "simulator", "it fits its own gate when it first runs.")
    subject = str(config.gate or "no file")
    try:
        terms = Terms.from_config(config)
        terms.new_gate()
    except (Refusal, OSError) as refusal:
        fix = "Pass --gate with a file fitted for this arm (`fit --units --calibration`), or --teleoperation to record."
        return None, problem("gate", subject, refusal, fix)
    if terms.gate and terms.gate.model.shadow:
        fix = "Fit one without --shadow before you rely on it."
        return terms, warning("gate", subject, "a shadow gate, whose learned scores veto nothing.", fix)
    return terms, ok("gate", subject, "fitted for this robot." if terms.gate else "teleoperation needs none.")


def check_policy(path: Path, config: Config, robot: Robot, terms: Terms | None) -> Iterator[Finding]:
    """The handshake that the gateway would make. The policy is loaded in a process of its own, and never asked."""
    if not (source := config.policy.source):
        return
    python = (*OTHER_PYTHON, str(config.policy.python)) if config.policy.python else (sys.executable,)
    command = [*python, "-m", "contract_gateway.checkup.declaration", str(path), source]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=LOADING, check=False)
        if done.returncode:
            raise Refusal("\n".join(done.stderr.strip().splitlines()[-6:]))
        declared = msgspec.json.decode(done.stdout.strip().rpartition("\n")[2], type=Declaration)
    except (Refusal, subprocess.TimeoutExpired, msgspec.MsgspecError) as error:
        fix = "Correct --policy, or name a Python with its libraries and contract_gateway under `policy: python:`."
        yield problem("handshake", source, f"it does not load: {error}", fix)
        return
    alone = handshake.consumer_differences(robot.schema, robot.mode, declared)
    differences = terms.differences(declared) if terms else list(alone)
    for difference in differences:
        yield problem("handshake", source, difference, "Make the config match what the policy was trained on.")
    if not differences:
        yield ok("handshake", source, "it agrees with the robot" + (" and the gate file." if terms else "."))


def check_link(link: Link, robot: Robot, terms: Terms | None, running: bool) -> Iterator[Finding]:
    """Asking a gateway what it offers takes no control."""
    try:
        endpoint = security.endpoint_of(link)
    except Refusal as refusal:
        yield problem("link", link.endpoint or "default", refusal, "Correct `link:` in the config.")
        return
    if link.keys:
        if (link.keys / f"{security.ROBOT}.key_secret").is_file() and any(link.keys.glob("*.key")):
            yield ok("link", endpoint, "the robot's key and a client's are there.")
        else:
            fix = f"Run `contract-gateway keys DIR`, and name DIR/{security.ROBOT} under `link: keys:`."
            yield problem("link", endpoint, f"{link.keys} lacks the robot's secret key or a client's public key.", fix)
    if running:
        try:
            with LinkClient(local(link)) as client:
                offered = client.describe()
        except (LinkDown, Refusal) as error:
            yield problem("link", endpoint, error, f"Run doctor as the robot's user. {RESTART}")
            return
        differences = list(handshake.schema_differences(robot.schema, offered.schema, "the gateway", "the config"))
        if offered.schema.calibration != robot.schema.calibration:
            differences.append("calibration: the file has changed since the gateway started.")
        if offered.mode != robot.mode:
            differences.append(f"mode: the config has {robot.mode}, the gateway {offered.mode}.")
        elif terms and offered.gate != (terms.gate and terms.gate.digest):
            differences.append("gate: the gateway runs behind another gate file.")
        yield from (problem("link", endpoint, difference, RESTART) for difference in differences)
        if not differences:
            yield ok("link", endpoint, "the gateway answers, with this config.")


def check_gate(config: Config, decision: Decision | None) -> Finding:
    """`decision` is the running gate's latest."""
    if decision is None:
        if cause := LatchFile(config.sim is not None).cause:
            fix = "Start the robot, then run `contract-gateway reset`."
            return warning("state", "gate", f"not running, and it will start latched: {cause.detail}", fix)
        return ok("state", "gate", "not running.")
    if decision.latched:
        return warning("state", "gate", str(decision), "Clear the cause, then run `contract-gateway reset`.")
    if decision.outcome == "hold" and decision.cause and decision.cause.kind not in ("no_session", "waiting"):
        return warning("state", "gate", str(decision), "Clear the cause, or run `contract-gateway recover`.")
    return ok("state", "gate", str(decision))
