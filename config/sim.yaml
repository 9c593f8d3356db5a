# The simulated SO-101. With no gate or policy given, both are made from scripted demonstrations on the first run.
sim: {seed: 1000}
rate: 30
units: degrees

arms:
  - states: /follower/joint_states
    commands:
      - topic: /follower/forward_controller/commands
    joints:
      shoulder_pan: {range: [-1.91986, 1.91986]}
      shoulder_lift: {range: [-1.74533, 1.74533], rest: -1.2}
      elbow_flex: {range: [-1.69, 1.69], rest: 0.95}
      wrist_flex: {range: [-1.65806, 1.65806], rest: 1.15}
      wrist_roll: {range: [-2.74385, 2.74385], rest: -1.52}
      gripper: {range: [-0.17453, 1.74533], rest: 0.05}

cameras:
  top: {topic: /cameras/top/image_raw, size: [160, 120]}
  wrist: {topic: /cameras/wrist/image_raw, size: [160, 120]}
