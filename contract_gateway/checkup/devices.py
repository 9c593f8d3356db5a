"""Our own drivers' devices, opened directly while their nodes are not running. Nothing is written to a servo."""

import time
from collections.abc import Iterator
from contextlib import closing

from contract_gateway import config
from contract_gateway.checkup.findings import Finding, ok, problem, warning
from contract_gateway.checkup.topics import check_rate
from contract_gateway.hardware.calibration import read_calibration
from contract_gateway.hardware.camera import Camera
from safety_gate.errors import Refusal

WATCH = 1.0  # seconds for which a camera is read


def check_arm(section: config.Arm) -> Finding:
    port = str(section.port)
    try:
        from contract_gateway.hardware.arm import Arm
    except ModuleNotFoundError as error:
        return problem("servos", port, error, 'In the checkout: pip install ".[arm]"')
    try:
        with closing(Arm(port, read_calibration(section.calibration or ""))) as arm:
            reading = arm.read(time.monotonic())
        if reading.error:
            raise Refusal(reading.error)
    except Refusal as refusal:
        return problem(
            "servos", port, refusal, "Check the arm's power, and its `port` and `calibration` in the config."
        )
    if reading.overloaded:
        return warning("servos", port, f"overload in {', '.join(reading.overloaded)}.", "Free it, and let it cool.")
    return ok(
        "servos", port, f"all answer and match the calibration file. Torque is {'on' if reading.powered else 'off'}."
    )


def check_camera(name: str, section: config.Camera, max_age: float) -> Iterator[Finding]:
    times = []
    try:
        with closing(Camera(str(section.device), section.size, section.rate)) as camera:
            until = time.monotonic() + max(WATCH, 3 / section.rate)
            while time.monotonic() < until:
                if (frame := camera.read()).error:
                    raise Refusal(frame.error)
                times.append(frame.time)
    except Refusal as refusal:
        yield problem("picture", name, refusal, "Correct its `device` or `size` in the config.")
        return
    yield ok("picture", name, f"{section.device} gives {section.size[0]}x{section.size[1]}.")
    yield check_rate(name, times, times[-1], section.rate, max_age)
