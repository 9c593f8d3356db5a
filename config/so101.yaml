# An SO-101 on our own drivers. Copy this, set the port, the calibration and the cameras, then run `doctor` on it.
rate: 30
units: degrees  # of your datasets: `normalized` for LeRobot's use_degrees=False

arms:
  - port: /dev/ttyACM0  # a name under /dev/serial/by-id survives replugging
    calibration: ~/.cache/huggingface/lerobot/calibration/robots/so_follower/my_follower.json

cameras:  # named as in your datasets; a name under /dev/v4l/by-path keeps two cameras from swapping
  top: {device: /dev/video0, topic: /cameras/top/image_raw, size: [640, 480]}
  wrist: {device: /dev/video2, topic: /cameras/wrist/image_raw, size: [640, 480]}
