"""Looks at a robot's graph and listens to its topics. It has no publisher of commands, and takes no control."""

import argparse
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from contract_gateway.checkup import agreement, devices, topics
from contract_gateway.checkup.findings import Finding, ok, problem, report
from contract_gateway.checkup.topics import Endpoint, Listener
from contract_gateway.cli.options import print_json
from contract_gateway.config import Arm, Camera, Command, Config, Estimator, load_config
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, Step
from contract_gateway.nodes.commands import ACTIONS, MESSAGES, action_type, feedback_topic
from contract_gateway.nodes.sensors import Sensors
from contract_gateway.nodes.shell import PREFIX, Shell, refusals, shell
from contract_gateway.robot import Robot
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS

DISCOVER = 3.5  # seconds: DDS announces a node every 3, so one that was missed at first is known by then
LISTEN = 1.5  # seconds


class Survey:
    """Listens when it is made."""

    def __init__(self, running: Shell, config: Config, robot: Robot) -> None:
        self._node, self._config, self._robot = running.node, config, robot
        stamper, steps = robot.stamper(), deque[Step](maxlen=1)
        listener = Listener(config, stamper)
        sensors = Sensors(running.node, config, listener, lambda take: take())
        running.subscribe(DECISION_TOPIC, Step, steps.append, 1)
        give_up = time.monotonic() + DISCOVER
        while time.monotonic() < give_up and not (steps and listener.heard.keys() >= sensors.kinds.keys()):
            _listen(running, 0.1)
            sensors.match()
        listener.heard.clear()
        _listen(running, max(LISTEN, *robot.max_age.values()))
        self._now, self._heard, self._kinds = time.monotonic(), listener.heard, sensors.kinds
        self._channels = stamper.stamp(self._now)[0]
        self.decision = steps[0].decision if steps else None
        self.running = bool(self._publishers(CONTRACT_TOPIC))

    def findings(self) -> Iterator[Finding]:
        config = self._config
        if config.sim and not self.running:
            yield ok("topic", "simulator", "its topics appear when it runs.")
            return
        for arm in config.arms:
            if arm.port and not self._publishers(arm.states):
                yield devices.check_arm(arm)
            else:
                yield from self._stream(arm.states, arm, JOINTS)
                if self._heard[arm.states].times:
                    yield from topics.check_joints(arm, self._robot, self._heard[arm.states])
            for command in arm.commands:
                yield from self._controller(arm, command)
        for name, camera in config.cameras.items():
            if camera.device is not None and not self._publishers(camera.topic):
                yield from devices.check_camera(name, camera, self._robot.max_age[name])
            else:
                yield from self._stream(camera.topic, camera, name)
                yield from self._content("picture", name, "Correct its `size` in the config, or check the camera.")
        for name, estimator in config.estimates.items():
            if self.running or not estimator.module:
                yield from self._stream(estimator.topic, estimator, name)
                yield from self._content("estimate", name, "Correct its `size` in the config, or check the estimator.")

    def _stream(self, topic: str, section: Arm | Camera | Estimator, channel: str) -> Iterator[Finding]:
        kind = _type_name(self._kinds[topic])
        known = self._node.get_topic_names_and_types()
        others = [name for name, kinds in known if kind in kinds and self._publishers(name)]
        yield (found := topics.check_publishers(topic, kind, self._publishers(topic), others))
        if found.level != "problem":
            yield from topics.check_timing(topic, self._heard[topic], self._now, section, self._robot.max_age[channel])

    def _content(self, check: str, name: str, fix: str) -> Iterator[Finding]:
        channel = self._channels[name]
        if channel.available:
            yield ok(check, name, "valid.") if channel.valid else problem(check, name, channel.detail, fix)

    def _controller(self, arm: Arm, command: Command) -> Iterator[Finding]:
        if command.type in ACTIONS:
            try:
                action_type(command)
            except Refusal as refusal:
                yield problem("commands", command.topic, refusal, "Do that, or give the gripper a topic controller.")
            kind, topic = f"control_msgs/action/{ACTIONS[command.type]}_FeedbackMessage", feedback_topic(command)
            takers, senders = self._publishers(topic), self._subscribers(topic)
        else:
            kind = _type_name(MESSAGES[command.type])
            takers, senders = self._subscribers(command.topic), self._publishers(command.topic)
        if arm.port and not self._publishers(arm.states):
            takers = [Endpoint("our arm node, once it runs", kind)]
        if gate := next((each for each in senders if each.node == f"{PREFIX}/gate"), None):
            senders.remove(gate)  # a second gate is a rival too
        yield from topics.check_controller(command.topic, kind, takers, senders)

    def _publishers(self, topic: str) -> list[Endpoint]:
        return [*map(_endpoint, self._node.get_publishers_info_by_topic(topic))]

    def _subscribers(self, topic: str) -> list[Endpoint]:
        everyone = map(_endpoint, self._node.get_subscriptions_info_by_topic(topic))
        return [each for each in everyone if each.node not in (f"{PREFIX}/doctor", f"{PREFIX}/recorder")]


def _listen(running: Shell, seconds: float) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        running.spin(until - time.monotonic())


def _endpoint(info: Any) -> Endpoint:
    qos, node = info.qos_profile, f"{info.node_namespace.rstrip('/')}/{info.node_name}"
    reliable = qos.reliability != ReliabilityPolicy.BEST_EFFORT
    return Endpoint(node, info.topic_type, reliable, qos.durability == DurabilityPolicy.TRANSIENT_LOCAL)


def _type_name(message: type) -> str:
    return f"{message.__module__.partition('.')[0]}/msg/{message.__name__}"


def examine(running: Shell, path: Path, config: Config) -> list[Finding]:
    try:
        robot = Robot.from_config(config)
    except Refusal as refusal:
        return [problem("config", str(path), refusal, "Correct that first, since every other check needs it.")]
    survey = Survey(running, config, robot)
    terms, gate = agreement.check_terms(config, robot)
    return [
        *survey.findings(),
        gate,
        *agreement.check_policy(path, config, robot, terms),
        *agreement.check_link(config.link, robot, terms, survey.running),
        agreement.check_gate(config, survey.decision),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("doctor")
    parser.add_argument("config", type=Path)
    parser.add_argument("--policy")
    parser.add_argument("--gate")
    parser.add_argument("--teleoperation", action="store_true")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    with refusals():
        loaded = load_config(given.config, given.policy, given.gate, given.teleoperation)
        with shell("doctor", threading.Event(), loaded.dds == "host") as doctor:
            findings = examine(doctor, given.config, loaded)
    healthy = all(finding.level != "problem" for finding in findings)
    if given.json:
        print_json({"ok": healthy, "findings": findings})
    else:
        print(report(findings))
    sys.exit(0 if healthy else 1)
