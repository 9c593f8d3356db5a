"""Made-up demonstrations, and bags of them: plain topics as a driver publishes them, and flight recordings."""

from contextlib import closing

import msgspec
import numpy as np

from contract_gateway.config import CONFIGS, Recorder, load_config
from contract_gateway.contract import images
from contract_gateway.contract.declaration import Declaration, Schema, Statistics
from contract_gateway.contract.messages import CONTRACT_TOPIC, DECISION_TOPIC, PROPOSAL_TOPIC
from contract_gateway.gateway import Gateway
from contract_gateway.link.protocol import encode_chunk
from contract_gateway.policies.base import Policy
from contract_gateway.recordings import cdr
from contract_gateway.recordings.bag_writer import BagWriter
from contract_gateway.recordings.flight import FlightWriter
from contract_gateway.recordings.gate_file import Provenance, write_gate
from contract_gateway.robot import Robot
from contract_gateway.runner import Runner
from contract_gateway.terms import Terms
from safety_gate import fit
from safety_gate.layout import Layout
from safety_gate.steps import Episode

SIM = load_config(CONFIGS / "sim.yaml")
CONFIG = msgspec.structs.replace(SIM, cameras={})
JOINTS, RATE, EPOCH = tuple(SIM.arms[0].joints), 30, 1_800_000_000
UNITS = Robot.from_config(CONFIG).joint_map()
STATES, COMMANDS, WRIST = "/follower/joint_states", "/follower/forward_controller/commands", "/cameras/wrist/image_raw"
STATE, FLOATS, IMAGE = "sensor_msgs/msg/JointState", "std_msgs/msg/Float64MultiArray", "sensor_msgs/msg/Image"


def sweep(steps, reach=1.0):
    """Each joint swings out and back every five seconds, in degrees."""
    return 20 + reach * np.outer(1 - np.cos(np.asarray(steps) * 2 * np.pi / 150), [15, -12, 10, 8, -6, 9])


def demonstration(seed, steps=150):
    random = np.random.default_rng(seed)
    actions = sweep(np.arange(steps), random.uniform(0.9, 1.1))
    return Episode(np.vstack([actions[:1], actions[:-1]]) + random.normal(0, 0.05, actions.shape), actions)


def gate_file(path, reach=1.0, **options):
    episodes = [demonstration(seed) for seed in range(8)]
    episodes = [Episode(20 + reach * (e.states - 20), 20 + reach * (e.actions - 20)) for e in episodes]
    model = fit(Layout(JOINTS, RATE, (1.0,) * 6), episodes, **options)
    return write_gate(path, model, Provenance(Schema(JOINTS, RATE, "degrees"), Statistics((30.0,) * 6, (10.0,) * 6)))


def picture(step):
    frame = np.full((120, 160, 3), (200, 60, 20), np.uint8)
    frame[:, step % 160] = 255
    return frame


def header(seconds):
    sec, nanosec = divmod(round(seconds * 1e9), 10**9)
    return {"stamp": {"sec": sec, "nanosec": nanosec}}


def plain_bag(folder, episodes, jitter=0.0, drop=lambda topic, index, step: False, camera=False, **changes):
    """Three seconds lie between episodes. Each message is up to `jitter` seconds late, and the command comes last."""
    names, convert = changes.get("names", JOINTS), changes.get("convert", UNITS.to_radians)
    random, start = np.random.default_rng(0), EPOCH
    with BagWriter(folder) as bag:
        for index, episode in enumerate(episodes):
            for step in range(-2, len(episode.states)):
                now = start + step / RATE
                state = {"header": header(now), "name": names, "position": convert(episode.states[max(0, step)])}
                sent = [(STATES, STATE, 0.0, state)]
                if camera:
                    image = {"height": 120, "width": 160, "encoding": "rgb8", "step": 480, "data": picture(step)}
                    sent.append((WRIST, IMAGE, 0.0, {"header": header(now), **image}))
                if step >= 0:
                    sent.append((COMMANDS, FLOATS, 0.01, {"data": convert(episode.actions[step])}))
                for topic, kind, after, message in sent:
                    if not drop(topic, index, step):
                        time_ns = round((now + after + random.uniform(0, jitter)) * 1e9)
                        bag.write(changes.get("topics", {}).get(topic, topic), kind, time_ns, cdr.encode(kind, message))
            start += len(episode.states) / RATE + 3
    return folder


class Sweep(Policy):
    declaration = Declaration("sweep", "policy", Schema(JOINTS, RATE, "degrees", {"wrist": (160, 120)}))

    def act(self, observation):
        """Eases from the arm's pose into the sweep."""
        path = sweep(observation.contract.tick + np.arange(20))
        return path + np.outer(np.linspace(1, 0, 20), observation.joints - path[0])


class Flight:
    """The real gateway, gate and recorder around an arm that follows its commands, and a policy that sweeps."""

    def __init__(self, folder, gate, config=CONFIG, **recorder):
        config = msgspec.structs.replace(config, recorder=Recorder(**recorder))
        self.terms = Terms(Robot.from_config(config), gate)
        self.gateway, self.runner = Gateway(self.terms), Runner(self.terms, live=False)
        self.writer, self.frames = FlightWriter(folder, config, self.terms), config.recorder.frames
        self.decisions, self.pose, self.tick = [], sweep([0])[0], 0
        self.phase, self.pending = 0, []

    def connect(self):
        robot = self.terms.robot
        self.session = self.gateway.open(Declaration("sweep", robot.mode, robot.schema))

    def close(self):
        self.writer.close()

    def restart_gate(self):
        self.runner = Runner(self.terms, live=False)

    def run(self, steps, notices=(), lose=(), sensors=True):
        """`lose` names the topics that do not reach the recorder."""
        for _ in range(steps):
            now, self.tick = 100 + self.tick / RATE, self.tick + 1
            self._sense(now) if sensors else None
            contract, proposals, self.pending = self.gateway.tick(now), self.pending, []
            step = self.runner.step(now + 0.001, contract, proposals, notices)
            self.gateway.decided(step)
            decision, notices = step.decision, ()
            self.phase += decision.outcome == "execute"
            if contract.session and (decision.outcome == "hold" or self.tick % 10 == 0):
                chunk = encode_chunk(sweep(self.phase + np.arange(20)))
                self.pending = [self.gateway.propose(self.session.id, self.tick, contract.tick, chunk)]
            self.pose = self.pose if decision.command is None else np.array(decision.command)
            self.decisions.append(decision)
            # The decision first: the recorder gets the three topics in any order.
            for topic, messages in {
                DECISION_TOPIC: [step],
                CONTRACT_TOPIC: [contract],
                PROPOSAL_TOPIC: proposals,
            }.items():
                for message in messages if topic not in lose else ():
                    self.writer.write(topic, cdr.BYTES, now + 0.01, cdr.encode_bytes(msgspec.msgpack.encode(message)))

    def _sense(self, now):
        self.gateway.stamper.joints(now, dict(zip(JOINTS, UNITS.to_radians(self.pose).tolist(), strict=True)))
        for camera, size in self.terms.robot.sizes.items():
            frame = images.resize(picture(self.tick), size)
            self.gateway.stamper.picture(camera, now, frame)
            if self.frames:
                self.writer.frame(camera, now, frame)


def flying(folder, gate, **options):
    return closing(Flight(folder, gate, **options))
