# Two SO-101s on our own drivers, behind one gate: a fault in either holds both.
# The joints are left_shoulder_pan ... right_gripper, as LeRobot's bi_so_follower names them.
rate: 30
units: degrees

arms:
  - prefix: left_
    port: /dev/ttyACM0
    calibration: ~/.cache/huggingface/lerobot/calibration/robots/so_follower/my_follower_left.json
    states: /left/joint_states
    commands: [{topic: /left/forward_controller/commands}]
  - prefix: right_
    port: /dev/ttyACM1
    calibration: ~/.cache/huggingface/lerobot/calibration/robots/so_follower/my_follower_right.json
    states: /right/joint_states
    commands: [{topic: /right/forward_controller/commands}]

cameras:
  top: {device: /dev/video0, topic: /cameras/top/image_raw, size: [640, 480]}
