"""Calls the operator's services, for `contract-gateway stop`, `release` and their like."""

import re
import sys
import time
from collections import deque

from std_srvs.srv import Trigger

from contract_gateway import host
from contract_gateway.contract.messages import DECISION_TOPIC, Step
from contract_gateway.nodes.shell import PREFIX, Shell, shell
from contract_gateway.processes import REFUSED
from contract_gateway.progress import console
from safety_gate.causes import PARKINGS

PATIENCE = 5.0  # seconds
SETTLE = 0.5  # seconds for the arm to catch up with the gate's last command


def call(caller: Shell, service: str) -> tuple[bool, str]:
    """Whether it succeeded, and the service's own words."""
    client = caller.node.create_client(Trigger, f"{PREFIX}/{service}")
    try:
        if not client.wait_for_service(PATIENCE):
            return False, f"Nothing offers {PREFIX}/{service}. Is the robot running, in this ROS_DOMAIN_ID?"
        reply, give_up = client.call_async(Trigger.Request()), time.monotonic() + PATIENCE
        while not reply.done() and time.monotonic() < give_up:
            caller.spin(0.05)
        return (reply.result().success, reply.result().message) if reply.done() else (False, f"{service}: no answer.")
    finally:
        caller.node.destroy_client(client)


def release(caller: Shell) -> tuple[bool, str]:
    """Park through the gate, then ask each of our arm nodes, which checks that its arm has arrived."""
    if trouble := _park(caller):
        return False, f"The torque stays on. {trouble}"
    services = (name for name, _ in caller.node.get_service_names_and_types())
    arms = sorted(match[1] for name in services if (match := re.fullmatch(rf"{PREFIX}/(arm_\d+)/release", name)))
    if not arms:
        return False, "Parked, but the torque stays on: this arm is not run by our driver. Release it with its own."
    answers = {arm: call(caller, f"{arm}/release") for arm in arms}
    lines = [f"{arm}: {words}" for arm, (_, words) in answers.items()]
    return all(done for done, _ in answers.values()), "\n".join([*lines, "`contract-gateway reset` goes on."])


def _park(caller: Shell) -> str:
    """Why the gate has not parked the arm, or nothing once it has."""
    steps: deque[Step] = deque(maxlen=1)
    caller.subscribe(DECISION_TOPIC, Step, steps.append, 1)
    accepted, words = call(caller, "park")
    if not accepted:
        return words
    console.print("Moving slowly to the rest pose. Ctrl-C stops the arm.")
    moved = heard = time.monotonic()
    while heard - moved < SETTLE:
        caller.spin(0.05)
        if caller.stop.is_set():
            return call(caller, "stop")[1]
        if time.monotonic() - heard > PATIENCE:
            return "The gate has gone silent."
        if steps and steps[0].decision.time > heard:
            heard = steps[0].decision.time
            moved = heard if steps[0].decision.errand else moved
    last = steps[0].decision
    return "" if last.cause in PARKINGS else f"A hold ended the move to the rest pose, so release again.\n{last}"


if __name__ == "__main__":
    with shell("operator", host.stop_flag()) as operator:
        done, words = release(operator) if sys.argv[1] == "release" else call(operator, sys.argv[1])
    print(words, file=sys.stdout if done else sys.stderr)
    sys.exit(0 if done else REFUSED)
