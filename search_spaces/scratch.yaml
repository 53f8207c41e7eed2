# For a small backbone with random weights, as in the demo. With no pretrained features the guide
# is weak, so no trial trains on it.
parameters:
  method: [dann, alda, cdan, mdd, none]
  depth: {range: [2, 4], when: &branch {method: [dann, alda, cdan, mdd]}}
  width: {range: [32, 256], log: true, when: *branch}
  dropout: {range: [0, 0.5], when: *branch}
  weight: {range: [0.1, 2], log: true, when: *branch}
  bottleneck: 64
  exit_width: 64
  lr: {range: [0.02, 0.1], log: true}
  mcc: {range: [0, 2]}
  centre: [0, 1]
  mu: {range: [0.3, 3], log: true}
