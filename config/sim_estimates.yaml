# The simulated SO-101 before a marked cube and its look-alike. Two cameras feed an estimator, and the reference
# policy reads only its estimate. With no gate given, one is made on the first run.
sim: {scene: lookalike, seed: 1000}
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
  side: {topic: /cameras/side/image_raw, size: [160, 120]}

estimates:
  cube:
    topic: /estimates/cube
    module: contract_gateway.nodes.cube
    size: 3
    unit: m
    rate: 10
    # What a consumer must read or declare dropped, each with the weight of its loss.
    queries: {hypotheses: 3, frame: 3, age: 2, validity: 2, covariance: 1, observability: 1, negative_evidence: 1, provenance: 1}

policy:
  source: contract_gateway.policies.reference:ReferencePolicy
