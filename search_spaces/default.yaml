# For a frozen backbone. The bounds are narrower than the paper's, so that a trial takes seconds.
parameters:
  method: [dann, alda, cdan, mdd, none]
  depth: {range: [2, 4], when: &branch {method: [dann, alda, cdan, mdd]}}
  width: {range: [64, 512], log: true, when: *branch}
  dropout: {range: [0, 0.6], when: *branch}
  norm: {choices: [none, batch, layer], when: *branch}
  weight: {range: [0.05, 2], log: true, when: *branch}
  bottleneck: {range: [64, 384], log: true}
  head: [linear, relu]
  lr: {range: [0.01, 0.12], log: true}
  weight_decay: 0.004
  mcc: {range: [0, 3]}
  self_training: [0, 0.02, 0.06, 0.2]
  neighbours: {range: [0, 1.5]}
  centre: {range: [0, 1]}
  reweight: {range: [0, 1]}

source_only: {bottleneck: 256, head: relu, lr: 0.03}

# Written by `python -m benchmarks.selection --ship`, from trials on Office-31 and PACS.
start:
  - bottleneck: 83
    centre: 0.18
    depth: 3
    dropout: 0.54
    head: linear
    lr: 0.023
    mcc: 0.39
    method: cdan
    neighbours: 1.3
    norm: none
    reweight: 0.099
    self_training: 0.2
    weight: 1.1
    weight_decay: 0.004
    width: 198
  - bottleneck: 234
    centre: 0.76
    depth: 4
    dropout: 0.47
    head: relu
    lr: 0.065
    mcc: 1.5
    method: cdan
    neighbours: 1.1
    norm: batch
    reweight: 0.14
    self_training: 0.2
    weight: 0.053
    weight_decay: 0.004
    width: 78
  - bottleneck: 181
    centre: 0.96
    depth: 4
    dropout: 0.54
    head: relu
    lr: 0.034
    mcc: 2.7
    method: cdan
    neighbours: 0.6
    norm: batch
    reweight: 0.74
    self_training: 0.2
    weight: 0.061
    weight_decay: 0.004
    width: 192
  - bottleneck: 72
    centre: 0.81
    depth: 4
    dropout: 0.32
    head: relu
    lr: 0.014
    mcc: 1.4
    method: dann
    neighbours: 0.22
    norm: batch
    reweight: 0.75
    self_training: 0.2
    weight: 0.44
    weight_decay: 0.004
    width: 394
exits:
  mu: {range: [1, 100], log: true}
  temperature: {range: [1, 5], log: true}
  alpha: {range: [0, 1]}
  first_exit: {range: [0.08, 0.3]}
  last_exit: {range: [0.45, 0.9]}
  exit_width: [128, 256, 512]
  exit_lr: {range: [0.01, 0.1], log: true}

exit_start:
  - {mu: 30, temperature: 2.5, alpha: 0.5, first_exit: 0.17, last_exit: 0.67, exit_width: 256, exit_lr: 0.03}
