# The SO-101 stack that lerobot-ros drives, whose joints are named 1 to 6. Its other controllers are noted below.
rate: 30
units: degrees

arms:
  - states: /joint_states
    rate: 50  # CHECK: doctor measures it
    commands:
      - topic: /arm_controller/joint_trajectory  # or /position_controller/commands
        type: trajectory  # or forward
        joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
      - topic: /gripper_controller/joint_trajectory  # or /gripper_controller/gripper_cmd
        type: trajectory  # or gripper_action
        joints: [gripper]
    # CHECK each range: the radians that your arm reports at its two ends (docs/arm.md).
    # These are the limits in lerobot-ros's own config.
    joints:
      shoulder_pan: {source: "1", range: [-1.91986, 1.91986]}
      shoulder_lift: {source: "2", range: [-1.74533, 1.74533]}
      elbow_flex: {source: "3", range: [-1.74533, 1.5708]}
      wrist_flex: {source: "4", range: [-1.65806, 1.65806]}
      wrist_roll: {source: "5", range: [-2.79253, 2.79253]}
      gripper: {source: "6", range: [0.0, 1.74533]}

# Add your cameras, named as in your datasets:
# cameras:
#   top: {topic: /top/image_raw, size: [640, 480]}
