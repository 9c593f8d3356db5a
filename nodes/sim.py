"""The simulated arm and its cameras, behind the same topics as real ones."""

import pkgutil
import time
from contextlib import closing

from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Bool, Float64MultiArray, String

from contract_gateway.config import Config
from contract_gateway.nodes.shell import PREFIX, Shell, image_message, main
from contract_gateway.sim.arm import JOINTS
from safety_gate.errors import Refusal
from safety_gate.layout import Pixels

# Each is a Rig, built from a seed, that has `succeeded`.
SCENES = {
    "cube": "contract_gateway.sim.world:World",
    "grasp": "contract_gateway.grasping.scene:GraspScene",
    "jenga": "contract_gateway.jenga.scene:Scene",
    "lookalike": "contract_gateway.sim.lookalike.scene:LookAlike",
}
SCENE_TOPIC = f"{PREFIX}/sim/scene"
SUCCESS_TOPIC = f"{PREFIX}/sim/succeeded"
LISTEN = 0.5  # seconds to look for a real arm on the same topics, before publishing anything


class SimNode:
    def __init__(self, shell: Shell, config: Config) -> None:
        if config.sim is None or len(config.arms) != 1 or config.sim.scene not in SCENES:
            raise Refusal(f"The simulator needs a config with one arm, and a `sim: scene:` among {', '.join(SCENES)}.")
        self._shell, self._config, self._arm = shell, config, config.arms[0]
        self.world = pkgutil.resolve_name(SCENES[config.sim.scene])(config.sim.seed)
        node = shell.node
        self._states = node.create_publisher(JointState, self._arm.states, 1)
        self._cameras = {name: node.create_publisher(Image, camera.topic, 1) for name, camera in config.cameras.items()}
        self._success = node.create_publisher(Bool, SUCCESS_TOPIC, 1)
        self._frames: dict[str, Pixels] = {}
        self._frozen: set[str] = set()
        self._unplugged: set[str] = set()
        node.create_subscription(Float64MultiArray, self._arm.commands[0].topic, self._on_command, 1)
        node.create_subscription(String, SCENE_TOPIC, self._on_scene, 8)

    def run(self) -> None:
        shell, started = self._shell, time.monotonic()
        self._frames = {name: self.world.render(name) for name in self._cameras}
        shell.stop.wait(LISTEN - (time.monotonic() - started))
        last = time.monotonic()
        periods = {"": 1 / self._arm.rate} | {name: 1 / self._config.cameras[name].rate for name in self._cameras}
        due = dict.fromkeys(periods, last)
        for _ in shell.running():
            shell.spin(min(due.values()) - time.monotonic())
            now = time.monotonic()
            ready = [name for name in due if due[name] <= now]
            if ready:
                self.world.advance(min(now - last, 0.1))
                last = now
            for name in ready:
                due[name] = max(due[name] + periods[name], now)
                self._publish_picture(name) if name else self._publish_joints()

    def _publish_joints(self) -> None:
        if self._shell.node.count_publishers(self._arm.states) > 1:
            raise Refusal(f"Another arm publishes on {self._arm.states}. Give the simulator its own ROS_DOMAIN_ID.")
        if self._success.get_subscription_count():
            self._success.publish(Bool(data=self.world.succeeded))
        if "joints" not in self._unplugged:
            message = JointState(name=JOINTS, position=self.world.positions.tolist())
            message.header.stamp = self._shell.stamp()
            self._states.publish(message)

    def _publish_picture(self, name: str) -> None:
        if name not in self._frozen:
            self._frames[name] = self.world.render(name)
        if name not in self._unplugged:
            self._cameras[name].publish(image_message(self._frames[name], self._shell.stamp()))

    def _on_command(self, message: Float64MultiArray) -> None:
        try:
            self.world.command(message.data)
        except Refusal as refusal:
            self._shell.log.error(str(refusal), throttle_duration_sec=5)

    def _on_scene(self, message: String) -> None:
        """A word and its argument; docs/simulator.md lists them."""
        world, (word, _, name) = self.world, message.data.partition(" ")
        changes = {
            "freeze": lambda: self._frozen.add(name),
            "unplug": lambda: self._unplugged.add(name),
            "knock": lambda: world.knock(name),
            "jam": lambda: world.jam(name),
            "dim": world.dim,
            "intrude": lambda: world.intrude(),
            "cube": lambda: world.place_cube(*map(float, name.split())),
            "mend": self._mend,
        }
        try:
            changes[word]()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            self._shell.log.error(f"cannot do {message.data!r} ({error}); the words are {', '.join(changes)}")

    def _mend(self) -> None:
        self._frozen.clear()
        self._unplugged.clear()
        self.world.dim(1.0)
        if hasattr(self.world, "intrude"):
            self.world.intrude(False)
        for camera in self.world.cameras:
            self.world.knock(camera, 0)
        for joint in JOINTS:
            self.world.jam(joint, False)


def run(shell: Shell, config: Config) -> None:
    node = SimNode(shell, config)
    with closing(node.world):
        node.run()


if __name__ == "__main__":
    main("sim", run)
