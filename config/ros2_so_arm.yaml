# ros2_so_arm. Activate its forward_position_controller, or use the trajectory controller as noted below.
# The gripper's action needs control_msgs.
rate: 30
units: degrees

arms:
  - states: /joint_states
    rate: 50
    commands:
      - topic: /forward_position_controller/commands  # or /joint_trajectory_controller/joint_trajectory
        type: forward  # or trajectory
        joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
      - topic: /gripper_controller/gripper_cmd
        type: parallel_gripper_action
        joints: [gripper]
    # CHECK each range: the radians that your arm reports at its two ends (docs/arm.md).
    # These are the limits of its URDF, which stop short of the real ends, and its driver's zero points are fixed.
    joints:
      shoulder_pan: {source: shoulder_pan_joint, range: [-1.91986, 1.91986]}
      shoulder_lift: {source: shoulder_lift_joint, range: [-1.74533, 1.74533]}
      elbow_flex: {source: elbow_flex_joint, range: [-1.69, 1.54]}
      wrist_flex: {source: wrist_flex_joint, range: [-1.6, 1.6]}
      wrist_roll: {source: wrist_roll_joint, range: [-2.3, 2.3]}
      gripper: {source: gripper_joint, range: [0.0, 1.0]}

# Add your cameras, named as in your datasets:
# cameras:
#   top: {topic: /top/image_raw, size: [640, 480]}
