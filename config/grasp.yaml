# The simulated SO-101 looks at one object, then grasps it or abstains. docs/outcome.md makes its gate:
#   contract-gateway run config/grasp.yaml --gate grasp.gate --policy grasp.gate
sim: {scene: grasp, seed: 1815}  # a rubber block; each seed is another object
rate: 30
units: degrees

arms:
  - joints:
      shoulder_pan: {range: [-1.91986, 1.91986], rest: 0.9}
      shoulder_lift: {range: [-1.74533, 1.74533], rest: -0.9}
      elbow_flex: {range: [-1.69, 1.69], rest: 0.5}
      wrist_flex: {range: [-1.65806, 1.65806], rest: 1.4}
      wrist_roll: {range: [-2.74385, 2.74385], rest: 0}
      gripper: {range: [-0.17453, 1.74533], rest: 0.8}

cameras:
  top: {topic: /cameras/top/image_raw, size: [96, 96], rate: 10}
  front: {topic: /cameras/front/image_raw, size: [96, 96], rate: 10}
  left: {topic: /cameras/left/image_raw, size: [96, 96], rate: 10}
  right: {topic: /cameras/right/image_raw, size: [96, 96], rate: 10}

estimates:
  belief: {topic: /belief, rate: 5, module: contract_gateway.nodes.belief}  # stale after 0.5 s

policy:
  dropped: [top, front, left, right]  # no picture crosses the link
