"""Calls one of the operator's services, for `contract-gateway stop` and its like."""

import sys
import threading
import time

from std_srvs.srv import Trigger

from contract_gateway.nodes.shell import PREFIX, Shell, shell
from contract_gateway.processes import REFUSED

PATIENCE = 5.0  # seconds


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


if __name__ == "__main__":
    with shell("operator", threading.Event()) as operator:
        done, words = call(operator, sys.argv[1])
    print(words, file=sys.stdout if done else sys.stderr)
    sys.exit(0 if done else REFUSED)
