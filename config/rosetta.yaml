# The topics of rosetta's SO-101 example. The follower takes the leader's topic, so the gate takes the leader's place:
# stop the leader's node.
rate: 30
units: degrees

arms:
  - states: /follower_arm/joint_states
    rate: 30
    commands:
      - topic: /leader_arm/joint_states
        type: joint_state
    # These ranges give plain degrees for all six joints, as rosetta's rad2deg does.
    # CHECK that wrist_yaw is your gripper, and that your arm's travel lies within each range.
    joints:
      shoulder_pan: {range: [-1.91986, 1.91986]}
      shoulder_lift: {range: [-1.74533, 1.74533]}
      elbow_flex: {source: elbow, range: [-1.69, 1.69]}
      wrist_flex: {source: wrist_pitch, range: [-1.65806, 1.65806]}
      wrist_roll: {range: [-2.74385, 2.74385]}
      gripper: {source: wrist_yaw, range: [0.0, 1.74533]}

cameras:  # CHECK the sizes
  front: {topic: /front_camera/image_raw/compressed, size: [640, 480]}
  top: {topic: /top_camera/image_raw/compressed, size: [640, 480]}
  wrist: {topic: /wrist_camera/image_raw/compressed, size: [640, 480]}
