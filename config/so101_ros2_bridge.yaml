# nimiCurtis/so101_ros2, straight to its bridge. Leave its ros2_control off: that publishes the same commands.
rate: 30
units: degrees

arms:
  - states: /follower/joint_states_raw
    rate: 30  # the bridge's publish_rate
    commands:
      - topic: /follower/joint_commands
        type: forward
    # Its bridge publishes LeRobot's degrees as radians and the gripper's 0..100 as 0..pi, so the zero points are right.
    # CHECK the width of each arm joint's range, which is an SO-101's usual one, and keep it symmetric.
    # CHECK the gripper: some versions of the bridge add 10 to each command, and so open it further than asked.
    joints:
      shoulder_pan: {range: [-1.91986, 1.91986]}
      shoulder_lift: {range: [-1.74533, 1.74533]}
      elbow_flex: {range: [-1.69, 1.69]}
      wrist_flex: {range: [-1.65806, 1.65806]}
      wrist_roll: {range: [-2.74385, 2.74385]}
      gripper: {range: [0.0, 3.14159]}

# Add your cameras, named as in your datasets:
# cameras:
#   top: {topic: /top/image_raw, size: [640, 480]}
