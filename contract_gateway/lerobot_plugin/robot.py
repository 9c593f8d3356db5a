"""`--robot.type=contract_gateway`: a running gateway, as a LeRobot robot. It needs no ROS."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

from lerobot.configs.parser import get_path_arg
from lerobot.robots import Robot, RobotConfig
from msgspec.structs import replace

from contract_gateway.config import Link
from contract_gateway.contract.declaration import Declaration, Schema, Units
from contract_gateway.lerobot_plugin.driver import Driver
from contract_gateway.lerobot_plugin.evidence import Frame
from contract_gateway.lerobot_plugin.recording import Recording
from contract_gateway.link.client import LinkClient, LinkDown
from contract_gateway.link.protocol import Described
from contract_gateway.policies.checkpoint import find_checkpoint, read_checkpoint
from safety_gate.errors import Refusal

BY_HAND = ("teleoperation", "replay")
IDLE = 1.0  # seconds of observing without acting, after which a recording is in its reset phase


@dataclass(kw_only=True)
class DrivenConfig:
    # Who drives: teleoperation, replay, or the folder of the checkpoint that --policy.path names.
    driver: str | None = None
    # Of the leader or the replayed dataset: degrees, normalized (-100..100) or radians.
    units: str = "degrees"
    # Cameras that the driver knowingly goes without.
    dropped: list[str] = field(default_factory=list)


@RobotConfig.register_subclass("contract_gateway")
@dataclass(kw_only=True)
class ContractGatewayConfig(RobotConfig, DrivenConfig):  # type: ignore[misc]
    # A gateway on another machine, tcp://HOST:PORT. Default: this machine's, in this ROS_DOMAIN_ID.
    endpoint: str | None = None
    # The client folder that `contract-gateway keys` made.
    keys: Path | None = None
    # Ask for JPEG frames of this quality.
    jpeg: int | None = None


class Driven(Robot):  # type: ignore[misc]
    """A LeRobot robot whose every action passes a gate. `offer` is what the gateway at `link` describes."""

    record_sent_action = True
    supports_command_hold = True
    is_calibrated = True  # the handshake checks it

    def __init__(self, config: DrivenConfig, link: Link, offer: Described, jpeg: int | None = None) -> None:
        super().__init__(config)
        self.config = config
        self.declaration = declare(config, offer)
        self.cameras = {name: offer.schema.cameras.get(name) for name in self.declaration.schema.cameras}
        self.last: Frame | None = None  # the latest action's ages, validity and decision
        self._schema = offer.schema
        self._driver = Driver(link, self.declaration, jpeg)
        self._recording: Recording | None = None
        self._acted = math.inf

    @property
    def action_features(self) -> dict[str, type]:
        return {f"{joint}.pos": float for joint in self._schema.joints}

    @property
    def observation_features(self) -> dict[str, Any]:
        return self.action_features | {name: (size[1], size[0], 3) for name, size in self.cameras.items() if size}

    @property
    def is_connected(self) -> bool:
        return self._recording is not None

    def connect(self, calibrate: bool = True) -> None:
        self._driver.start()
        self._recording = self._recording or Recording(self._schema.rate, self._pause)

    def get_observation(self) -> dict[str, Any]:
        if self._connected().episode and time.monotonic() - self._acted > IDLE:
            self._acted = math.inf
            self._driver.new_episode()
        self._driver.observe()
        return dict(zip(self.action_features, self._driver.state, strict=True)) | self._driver.pictures

    def send_action(self, action: dict[str, Any]) -> dict[str, float]:
        """Returns the command that the gate gave the arm, which in a hold is the last one."""
        recording, keys = self._connected(), self.action_features
        if action.keys() != keys.keys():
            raise Refusal(f"The action has {', '.join(action)}, but the robot has {', '.join(keys)}.")
        step = self.last = self._driver.act([float(action[key]) for key in keys])
        recording.steps.append(step)
        self._acted = time.monotonic()
        return dict(zip(keys, step.action, strict=True))

    def hold(self) -> None:
        """The gate holds whenever no action comes."""

    def calibrate(self) -> None:
        raise Refusal(
            "Calibrate the arm under its own type, such as --robot.type=so101_follower, with no gateway on it."
        )

    def configure(self) -> None:
        """The servos belong to the arm's driver."""

    def disconnect(self) -> None:
        """The arm stays where it is, with its torque on."""
        recording, self._recording = self._recording, None
        self._pause()
        if recording:
            recording.close()

    def _pause(self) -> None:
        self._acted = math.inf
        self._driver.pause()

    def _connected(self) -> Recording:
        if self._recording is None:
            raise Refusal(f"{self.name} is not connected. Call `connect()` first.")
        return self._recording


class ContractGateway(Driven):
    config_class, name = ContractGatewayConfig, "contract_gateway"

    def __init__(self, config: ContractGatewayConfig) -> None:
        check_driver(config)
        link = Link(endpoint=config.endpoint, keys=config.keys.expanduser() if config.keys else None)
        try:
            with LinkClient(link) as client:
                super().__init__(config, link, client.describe(), config.jpeg)
                client.describe(self.declaration)  # refused now, before LeRobot makes a dataset's folder
        except LinkDown as error:
            raise Refusal(f"There is {error}. Start `contract-gateway run CONFIG` in the same ROS_DOMAIN_ID.") from None


def check_driver(config: DrivenConfig) -> None:
    checkpoint = find_checkpoint(config.driver) if config.driver and config.driver not in BY_HAND else None
    if config.driver not in BY_HAND and checkpoint is None:
        given = f"{config.driver!r} is none of them" if config.driver else "there is no default"
        raise Refusal(f"Say who drives, with --robot.driver=teleoperation, replay or a checkpoint's folder: {given}.")
    policy = get_path_arg("policy")
    if policy and not (checkpoint and Path(policy).is_dir() and checkpoint.samefile(policy)):
        raise Refusal(f"--policy.path is {policy}, so --robot.driver must be that folder, not {config.driver}.")
    if config.units not in get_args(Units):
        raise Refusal(f"--robot.units is one of {', '.join(get_args(Units))}, not {config.units!r}.")


def declare(config: DrivenConfig, offer: Described) -> Declaration:
    """A leader and a dataset name their joints in each action, and read whatever cameras there are."""
    if config.driver not in BY_HAND:
        declared = read_checkpoint(config.driver or "").declaration
        return replace(declared, dropped=(*declared.dropped, *config.dropped))
    cameras = {name: size for name, size in offer.schema.cameras.items() if name not in config.dropped}
    schema = Schema(offer.schema.joints, offer.schema.rate, cast(Units, config.units), cameras)
    # A replay is judged by the gate where there is one.
    driver = offer.mode if config.driver == "replay" else "teleoperation"
    return Declaration(f"LeRobot's {config.driver}", driver, schema, dropped=tuple(config.dropped))
