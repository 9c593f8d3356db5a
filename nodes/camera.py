"""One camera's driver node. Each picture is stamped with the time of its capture."""

import array
import time
from contextlib import closing

from sensor_msgs.msg import CompressedImage, Image

from contract_gateway.config import Config
from contract_gateway.contract.images import to_jpeg
from contract_gateway.hardware.camera import Camera
from contract_gateway.nodes.shell import Shell, image_message, main
from safety_gate.errors import Refusal

QUALITY = 90  # of the JPEGs on a topic that ends in /compressed


def run(shell: Shell, config: Config, part: int = 0) -> None:
    name, section = list(config.cameras.items())[part]
    if section.device is None:
        raise Refusal(f"Our camera driver needs a `device` for {name}.")
    publisher = shell.node.create_publisher(CompressedImage if section.compressed else Image, section.topic, 1)
    shell.spin_in_background()
    with closing(Camera(section.device, section.size, section.rate)) as camera:
        for _ in shell.running():
            frame = camera.read()
            stamp = shell.stamp(time.monotonic() - frame.time)
            if frame.pixels is None:  # the silence makes the gate hold, and the next read reopens the camera
                shell.log.error(frame.error, throttle_duration_sec=5)
            elif section.compressed:
                jpeg = array.array("B", to_jpeg(frame.pixels, QUALITY).tobytes())
                message = CompressedImage(format="rgb8; jpeg compressed bgr8", data=jpeg)
                message.header.stamp = stamp
                publisher.publish(message)
            else:
                publisher.publish(image_message(frame.pixels, stamp))


if __name__ == "__main__":
    main("camera", run)
