"""`--robot.type=gated`: any position-controlled LeRobot robot behind the same gateway and gate, with no ROS."""

import gc
import logging
import math
import secrets
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast, get_args

import draccus
from draccus.utils import DraccusException
from lerobot.robots import Robot, RobotConfig, make_robot_from_config

from contract_gateway import host
from contract_gateway.config import Arm, Camera, Command, Config, Joint, Link
from contract_gateway.contract.declaration import Units
from contract_gateway.gateway import Gateway
from contract_gateway.lerobot_plugin.embedded import Embedded
from contract_gateway.lerobot_plugin.robot import Driven, DrivenConfig, check_driver
from contract_gateway.link.protocol import Described
from contract_gateway.terms import Terms
from safety_gate.errors import Refusal
from safety_gate.events import Order

SETTLE = 0.5  # seconds for the arm to reach the last command of parking

log = logging.getLogger(__name__)


@RobotConfig.register_subclass("gated")
@dataclass(kw_only=True)
class GatedConfig(RobotConfig, DrivenConfig):  # type: ignore[misc]
    # The robot to wrap, such as '{type: so101_follower, port: /dev/ttyACM0, id: my_arm, cameras: {...}}'.
    inner: dict[str, Any] = field(default_factory=dict)
    # The gate file. Without one only teleoperation and replay may drive.
    gate: Path | None = None
    # Steps a second.
    fps: float = 30.0
    # Seconds, by camera or `joints`, where the default age limits do not suit.
    max_age: dict[str, float] = field(default_factory=dict)
    # Lift a latched hold on connecting: reset goes on from here, recover first moves slowly to the start pose.
    unlatch: str | None = None
    # At the end, move slowly to the rest pose and turn the torque off.
    release: bool = False


class Gated(Driven):
    config_class, name = GatedConfig, "gated"

    def __init__(self, config: GatedConfig) -> None:
        check_driver(config)
        if config.unlatch not in (None, "reset", "recover"):
            raise Refusal(f"--robot.unlatch is reset or recover, not {config.unlatch!r}.")
        if "type" not in config.inner:
            raise Refusal("Name the robot to wrap: --robot.inner='{type: so101_follower, port: PORT, id: NAME}'.")
        self._settings = config
        import lerobot.scripts.lerobot_teleoperate  # noqa: F401 (it registers LeRobot's robots and cameras)

        try:
            self.inner = make_robot_from_config(draccus.decode(RobotConfig, config.inner))
        except DraccusException as error:
            raise Refusal(f"--robot.inner is not a LeRobot robot's options: {error}") from None
        self._arms = _arms(self.inner)
        self._set_release(False)
        self._terms = Terms.from_config(_config(config, self.inner, self._arms))
        robot, gate = self._terms.robot, self._terms.gate
        self._path = host.runtime_folder() / f"gated-{secrets.token_hex(8)}"
        self._link = Link(endpoint=f"ipc://{self._path}")
        self._gate: Embedded | None = None
        self._open = ExitStack()
        offer = Described(robot.schema, robot.mode, robot.max_age, gate.digest if gate else None)
        super().__init__(config, self._link, offer)
        Gateway(self._terms).check(self.declaration)
        self.robot_type = self.inner.robot_type

    def connect(self, calibrate: bool = True) -> None:
        with ExitStack() as stack:
            for arm in self._arms.values():
                arm.configure = partial(_configure_if_limp, arm)
            self.inner.connect(calibrate=False)  # the limits were taken from the calibration as it is
            stack.callback(self.inner.disconnect)
            if not self.inner.is_calibrated:
                raise Refusal(
                    "The servos' calibration is not the one in the file. Run `lerobot-calibrate` on the robot."
                )
            cameras = dict(getattr(self.inner, "cameras", {}))
            cameras |= {p + n: c for p, arm in self._arms.items() for n, c in getattr(arm, "cameras", {}).items()}
            gc.freeze()  # a full collection over torch's objects would stall the gate
            stack.callback(gc.unfreeze)
            for path in (self._path, self._path.with_suffix(".lock")):
                stack.callback(path.unlink, missing_ok=True)
            self._gate = Embedded(self._terms, self._link, self.inner, cameras)
            stack.callback(self._gate.close)
            super().connect()
            stack.callback(super().disconnect)
            if self._settings.unlatch:
                self.order(cast(Order, self._settings.unlatch))
            elif (decision := self._gate.gateway.decision) and decision.latched:
                raise Refusal(f"{decision} Start again with --robot.unlatch=reset, or --robot.unlatch=recover.")
            self._open = stack.pop_all()

    def order(self, order: Order) -> None:
        """`stop`, `reset`, `recover` or `park`, as on a gateway. Returns once the arm has arrived."""
        if self._gate is None or order not in get_args(Order):
            raise Refusal(f"An order is one of {', '.join(get_args(Order))}, given to a connected robot.")
        self._pause()  # or `recover` would hand the arm to the teleoperator
        decision = self._gate.order(order)
        while decision.errand and self._gate.running:
            time.sleep(1 / self._settings.fps)
            decision = self._gate.gateway.decision or decision
        if decision.refusal:
            raise Refusal(decision.refusal)
        cause = decision.cause.kind if decision.cause else ""
        if order != "stop" and decision.latched and not (order == "park" and cause in ("park", "parked")):
            raise Refusal(f"{order} did not finish. {decision}")

    def disconnect(self) -> None:
        """The arm stays where it is with its torque on, unless `release` was asked for and parking succeeds."""
        with self._open:
            latched = self._gate and self._gate.gateway.decision and self._gate.gateway.decision.latched
            if self._settings.release and self.is_connected:
                try:
                    if latched:
                        raise Refusal("the gate is latched.")
                    self.order("park")
                    time.sleep(SETTLE)
                    self._set_release(True)
                    self.order("reset")  # a run that ended as asked leaves no latch for the next
                except Refusal as refusal:
                    log.warning("Release is incomplete: %s", refusal)
        self._gate = None
        self._set_release(False)

    def _set_release(self, release: bool) -> None:
        for arm in self._arms.values():
            if hasattr(getattr(arm, "config", None), "disable_torque_on_disconnect"):
                arm.config.disable_torque_on_disconnect = release


def _arms(robot: Any) -> dict[str, Any]:
    """By joint prefix. LeRobot's two-armed robots keep theirs as `left_arm` and `right_arm`."""
    return {name.removesuffix("arm"): arm for name, arm in vars(robot).items() if isinstance(arm, Robot)} or {"": robot}


def _configure_if_limp(arm: Any) -> None:
    """LeRobot configures with the torque off, which would drop an arm that an earlier run left holding."""
    motors = getattr(getattr(arm, "bus", None), "motors", {})
    if motors and all(motor.model.startswith("sts") for motor in motors.values()):
        if any(arm.bus.sync_read("Torque_Enable", normalize=False).values()):
            return
        # It then turns the torque on, toward whatever goals the servos had before the arm was moved by hand.
        arm.bus.sync_write("Goal_Position", arm.bus.sync_read("Present_Position", normalize=False), normalize=False)
    type(arm).configure(arm)


def _config(settings: GatedConfig, robot: Any, arms: dict[str, Any]) -> Config:
    if others := [key for key in robot.action_features if not key.endswith(".pos")]:
        raise Refusal(f"The gate judges joint positions, and this robot also takes {', '.join(others)}.")
    units, ages = cast(Units, settings.units), settings.max_age
    sections = []
    for prefix, arm in arms.items():
        own = getattr(arm, "config", None)
        if getattr(own, "max_relative_target", None) is not None:
            raise Refusal("Leave max_relative_target out. The gate limits speed, and must know what the arm is sent.")
        degrees = getattr(own, "use_degrees", None)
        if degrees is not None and units != (right := "degrees" if degrees else "normalized"):
            raise Refusal(f"The robot has use_degrees: {degrees}, so pass --robot.units={right}.")
        joint = Joint(range=None if arm.calibration else (-math.pi, math.pi))
        joints = {key.removesuffix(".pos"): joint for key in arm.action_features}
        sections.append(
            Arm(
                prefix=prefix,
                port="LeRobot's bus" if arm.calibration else None,  # with a port, the calibration gives the ranges
                calibration=arm.calibration_fpath if arm.calibration else None,
                joints=joints,
                commands=(Command(topic=f"/{prefix}unused"),),
                rate=settings.fps,
                max_age=ages.get("joints"),
            )
        )
    cameras = {
        name: Camera(topic="/unused", size=(shape[1], shape[0]), rate=settings.fps, max_age=ages.get(name))
        for name, shape in robot.observation_features.items()
        if isinstance(shape, tuple) and shape[2:] == (3,)
    }
    if unknown := ages.keys() - {"joints", *cameras}:
        raise Refusal(
            f"--robot.max_age names {', '.join(unknown)}, but the channels are {', '.join(['joints', *cameras])}."
        )
    by_hand = settings.gate is None and settings.driver in ("teleoperation", "replay")
    return Config(
        mode="teleoperation" if by_hand else "policy",
        rate=settings.fps,
        units=units,
        arms=tuple(sections),
        cameras=cameras,
        gate=settings.gate.expanduser() if settings.gate else None,
    )
