# For --finetune last or all. The early exits train along with the backbone that they share.
parameters:
  method: [dann, alda, cdan, mdd, none]
  depth: {range: [2, 4], when: &branch {method: [dann, alda, cdan, mdd]}}
  width: {range: [128, 1024], log: true, when: *branch}
  dropout: {range: [0, 0.6], when: *branch}
  norm: {choices: [none, batch, layer], when: *branch}
  weight: {range: [0.1, 2], log: true, when: *branch}
  bottleneck: {range: [128, 512], log: true}
  lr: {range: [0.005, 0.05], log: true}
  backbone_rate: {range: [0.002, 0.2], log: true}
  mcc: {range: [0, 2]}
  self_training: [0, 0.1]
  centre: [0, 1]
  reweight: [0, 1]
  mu: {range: [0.3, 3], log: true}
  temperature: {range: [1, 5], log: true}
  alpha: {range: [0, 1]}

start:
  - {method: mdd, depth: 2, width: 256, dropout: 0.3, norm: none, weight: 0.3, bottleneck: 256, lr: 0.02,
     backbone_rate: 0.02, mcc: 1, self_training: 0.1, centre: 1, reweight: 1, mu: 1, temperature: 2.5, alpha: 0.5}
