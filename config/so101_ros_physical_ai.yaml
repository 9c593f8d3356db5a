# legalaspro/so101-ros-physical-ai with its forward controller. Stop its teleoperation and inference nodes.
rate: 30
units: radians  # that stack records radians; `degrees` for data that LeRobot's own follower recorded

arms:
  - states: /follower/joint_states
    rate: 100
    commands:
      - topic: /follower/forward_controller/commands
        type: forward
    # CHECK each range: the radians that your arm reports at its two ends (docs/arm.md).
    # These are the limits of its URDF.
    joints:
      shoulder_pan: {range: [-1.91986, 1.91986]}
      shoulder_lift: {range: [-1.74533, 1.74533]}
      elbow_flex: {range: [-1.69, 1.69]}
      wrist_flex: {range: [-1.65806, 1.65806]}
      wrist_roll: {range: [-2.74385, 2.84121]}
      gripper: {range: [-0.174533, 1.74533]}

cameras:
  top: {topic: /static_camera/image_raw, size: [640, 480]}
  wrist: {topic: /follower/image_raw, size: [640, 480]}
