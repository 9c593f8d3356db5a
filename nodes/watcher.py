"""Watches a running robot from outside, by its topics alone."""

import time
from collections.abc import Callable

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from contract_gateway.config import Arm
from contract_gateway.contract.messages import DECISION_TOPIC, PROPOSAL_TOPIC, Proposal, Step
from contract_gateway.nodes.shell import Shell
from safety_gate.decision import Decision
from safety_gate.layout import Floats

Track = list[tuple[float, Floats]]  # times of arrival, and radians


class Watcher:
    """Keeps everything that it sees, so it suits a run of minutes."""

    def __init__(self, shell: Shell, arm: Arm) -> None:
        self.states: Track = []
        self.commands: Track = []
        self.proposals: list[tuple[float, Proposal]] = []
        self.decisions: list[Decision] = []
        self._shell = shell

        def keep(track: Track, values: object) -> None:
            track.append((time.monotonic(), np.array(values)))

        node = shell.node
        node.create_subscription(JointState, arm.states, lambda m: keep(self.states, m.position), 50)
        node.create_subscription(Float64MultiArray, arm.commands[0].topic, lambda m: keep(self.commands, m.data), 50)
        shell.subscribe(PROPOSAL_TOPIC, Proposal, lambda p: self.proposals.append((time.monotonic(), p)), 50)
        shell.subscribe(DECISION_TOPIC, Step, lambda step: self.decisions.append(step.decision), 50)

    def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Watch until the condition holds, and return whether it did in time."""
        give_up = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > give_up or self._shell.stop.is_set():
                return False
            self._shell.spin(0.01)
        return True

    def watch(self, seconds: float) -> None:
        self.until(lambda: False, seconds)

    def still_since(self) -> float:
        """When the command last changed."""
        since, last = self.commands[-1]
        for arrived, command in reversed(self.commands):
            if not np.array_equal(command, last):
                break
            since = arrived
        return since


def travel(track: Track, seconds: float, joints: slice = slice(None)) -> float:
    """The widest range, in degrees, that any of these joints covered in the last so many seconds."""
    since, recent = time.monotonic() - seconds, []
    for arrived, values in reversed(track):
        if arrived < since:
            break
        recent.append(values[joints])
    return float(np.degrees(np.ptp(recent, axis=0).max())) if recent else 0.0
