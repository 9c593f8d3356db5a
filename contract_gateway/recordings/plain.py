"""A bag of plain sensor and command topics, through the live intake and stamper. Each command is a proposal."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from contract_gateway.config import Command, Config
from contract_gateway.contract.declaration import CONTRACT_VERSION, Schema
from contract_gateway.contract.intake import Intake
from contract_gateway.contract.messages import Contract
from contract_gateway.contract.stamper import Stamper
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag import Bag
from contract_gateway.recordings.moment import Moment
from contract_gateway.recordings.plain_config import COMMANDS, PICTURES, STATE, guess_config
from contract_gateway.robot import Robot, sources
from safety_gate.errors import Refusal
from safety_gate.events import JOINTS, Proposed, Session
from safety_gate.layout import Floats
from safety_gate.schedule import GRACE

SESSION = "replay"
PAUSE = 2.0  # seconds without a command that end an episode
PULL = 0.1  # the share of its error by which each command moves the ticks into step with it


class Plain:
    """Without a `config`, one is worked out that yields the schema `wanted`. Estimates that it lacks are left out."""

    def __init__(self, bag: Bag, config: Config | None = None, wanted: Schema | None = None) -> None:
        self.bag = bag
        self._config, degree = (config, None) if config else guess_config(bag, wanted)
        recorded = {name: each for name, each in self._config.estimates.items() if each.topic in bag.topics()}
        self._config = replace(self._config, estimates=recorded)
        self._robot = Robot.from_config(self._config)
        self.robot = self._robot if config else None  # a guess says nothing of the arm's limits
        self._layout = replace(self._robot.layout(), degree=degree) if degree else self._robot.layout()
        self.schema, self.task = self._robot.schema, self._config.policy.task or ""
        if degree and min(degree) == 1:  # against the convention, the topics are not in radians
            self.schema = replace(self.schema, units=None)
        for arm in self._config.arms:
            self._require(arm.states, (STATE,))
            for command in arm.commands:
                if kinds := [kind for kind, name in COMMANDS.items() if name == command.type]:
                    self._require(command.topic, kinds)
                else:
                    bag.note(f"A bag has no goals of the action {command.topic}, so its joint's state stands for them.")
        for estimator in recorded.values():
            self._require(estimator.topic, (cdr.BYTES,))

    def moments(self, cameras: Sequence[str] = (), frames: bool = False) -> Iterator[Moment]:
        """An episode runs from a command to the last one before a pause. A lone command is none.

        Which `cameras` are read changes neither the steps nor the episodes.
        """
        episode, begun = -1, False
        waiting: list[Moment] = []
        last: Floats | None = None
        for first, moment in self._ticks(cameras, frames):
            if first:
                waiting, begun = [], False
            waiting.append(moment)
            if moment.proposals and not first:
                episode, begun = episode + (not begun), True
                self._bridge(last, waiting)
                for each in waiting:
                    each.episode = episode
                yield from waiting
                waiting = []
            last = moment.followed if moment.proposals else last

    def _bridge(self, last: Floats | None, ticks: list[Moment]) -> None:
        """Fill a short gap between two commands, or the second would look like a jump that the arm never made."""
        gap, end = [each for each in ticks if not each.proposals], ticks[-1]
        if last is None or end.followed is None or not 0 < len(gap) <= self._layout.steps(GRACE):
            return
        self.bag.note(f"Gaps of up to {GRACE:g} s between commands are filled in a straight line.")
        rows = np.linspace(last, end.followed, len(gap) + 2)[1:-1]
        for number, (moment, row) in enumerate(zip(gap, rows, strict=True), end.proposals[0].number - len(gap)):
            moment.proposals, moment.followed = (Proposed(SESSION, number, moment.now, row[None]),), row

    def recorded_cameras(self) -> list[str]:
        return [name for name, camera in self._config.cameras.items() if camera.topic in self.bag.topics()]

    def _require(self, topic: str, kinds: Sequence[str]) -> None:
        topics = {name: kind for name, (kind, count) in self.bag.topics().items() if count}
        if topics.get(topic) not in kinds:
            offered = ", ".join(name for name, kind in topics.items() if kind in kinds) or "none"
            way_on = "Correct the config" + ", or go on with --cameras none" * (kinds == PICTURES)
            raise Refusal(f"{self.bag.path} has no {kinds[0]} on {topic}. Topics of that type: {offered}. {way_on}.")

    def _ticks(self, cameras: Sequence[str], frames: bool) -> Iterator[tuple[bool, Moment]]:
        """Whether each is the first after a pause. A tick is taken at a command near its time, or else without one."""
        robot, period = self._robot, 1 / self.schema.rate
        config = replace(self._config, cameras={name: self._config.cameras[name] for name in cameras})
        for camera in config.cameras.values():
            self._require(camera.topic, PICTURES)
        sizes = {name: robot.sizes[name] for name in cameras}
        stamper = Stamper(self._layout, sizes, robot.max_age, robot.rates, robot.joint_map())
        intake, commands = Intake(config, stamper), _Commands(config, robot, self.bag)
        session = Session(SESSION, "policy", {name: robot.max_age[name] for name in (JOINTS, *cameras)})
        sensors = {arm.states for arm in config.arms} | {camera.topic for camera in config.cameras.values()}
        sensors |= {estimator.topic for estimator in config.estimates.values()}
        number, fresh, due, commanded, began = 0, 0, math.inf, -math.inf, 0.0

        def tick(now: float) -> Moment:
            nonlocal number, fresh
            stamped, strained = stamper.stamp(now), stamper.overloaded()
            contract = Contract(CONTRACT_VERSION, number, now, *stamped, session, 0, strained, 0, stamper.estimates())
            proposal = Proposed(session.id, number, now, *commands.latest(contract.joints))
            followed = proposal.actions[0] if np.isfinite(proposal.actions).all() else None
            moment = Moment(0, now, contract, (proposal,) if fresh else (), followed)
            # Where the recording itself paused, the first sample after it only looks slow.
            moment.unattended = now - began < 2 * period and (stamped[0][JOINTS].interval or 0) > PAUSE
            if frames:
                moment.frames = stamper.frames()
            number, fresh = number + 1, 0
            return moment

        for topic, kind, time_ns, raw in self.bag.messages(sensors | set(commands.outlets)):
            now = time_ns / 1e9
            while due + period / 2 < min(now, commanded + PAUSE):
                yield False, tick(due + period / 2)
                due += period
            try:
                message = cdr.decode(kind, raw)
            except Refusal:
                self.bag.note(f"{topic} has unreadable messages, which count as dropped.")
                continue
            if topic in sensors:
                intake.take(topic, message, now, now)
            if topic in commands.outlets and commands.take(topic, message):
                first, commanded, fresh = now - commanded > max(PAUSE, 3 * period), now, fresh + 1
                due, began = (now, now) if first else (due, began)
                if now >= due - period / 2:
                    due += period + (PULL * (now - due) if fresh == 1 else 0.0)
                    yield first, tick(now)


class _Commands:
    """The latest command for each joint, from the forms that the gate node publishes."""

    def __init__(self, config: Config, robot: Robot, bag: Bag) -> None:
        self.outlets: dict[str, tuple[Command, dict[str, int]]] = {}  # by topic; columns by the names on it
        for arm in config.arms:
            names = sources(arm)
            for command in arm.commands:
                joints = [arm.prefix + joint for joint in command.joints] or list(names)
                if command.type in COMMANDS.values():
                    self.outlets[command.topic] = command, {names[j]: robot.schema.joints.index(j) for j in joints}
        self._units, self._bag = robot.joint_map(), bag
        self._values = [math.nan] * len(robot.schema.joints)
        self._unseen = {column for _, columns in self.outlets.values() for column in columns.values()}
        self._by_action = sorted(set(range(len(self._values))) - self._unseen)
        self._errors: dict[str, str] = {}
        self._lead = next(iter(self.outlets), "")

    def take(self, topic: str, message: Any) -> bool:
        """Whether this completes a command. With several topics, the first one's messages set the pace."""
        command, columns = self.outlets[topic]
        if command.type == "forward":
            names, values = list(columns), message.data.tolist()
        elif command.type == "joint_state":
            names, values = message.name, message.position.tolist()
        elif message.points:
            names, values = message.joint_names, message.points[0].positions.tolist()
            if len(message.points) > 1:
                self._bag.note(f"{topic} has trajectories of several points, of which only the first is replayed.")
        else:
            return False
        self._errors.pop(topic, None)
        if len(names) != len(values):
            self._errors[topic] = f"{topic} has {len(values)} values for {len(names)} joints"
            values = [math.nan] * len(names)
        for name, value in zip(names, values, strict=True):
            if name in columns:
                self._values[columns[name]] = value
                self._unseen.discard(columns[name])
        return topic == self._lead and not self._unseen

    def latest(self, measured: tuple[float, ...] | None) -> tuple[Floats, str]:
        """A (1, J) chunk, and what is wrong with its form."""
        chunk = self._units.from_radians([self._values])
        if measured and self._by_action:
            chunk[0, self._by_action] = np.take(measured, self._by_action)
        return chunk, "; ".join(self._errors.values())
