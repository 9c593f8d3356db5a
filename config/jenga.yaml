# The simulated SO-101 at the Jenga tower. `contract-gateway jenga prepare` makes a policy and gates for it.
sim: {scene: jenga, seed: 1000}
rate: 15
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
  corner: {topic: /cameras/corner/image_raw, size: [480, 360], resize: [240, 180], rate: 15}

estimates:
  tower: {topic: /jenga/tower, size: 40, rate: 15, module: contract_gateway.nodes.tower}
