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

# Written by `python -m benchmarks.selection --ship`, from trials on Office-31 and PACS.
start:
  - bottleneck: 93
    centre: 0.57
    depth: 3
    dropout: 0.41
    head: linear
    lr: 0.014
    mcc: 0.86
    method: dann
    neighbours: 1.4
    norm: layer
    reweight: 0.34
    self_training: 0.2
    weight: 0.32
    weight_decay: 0.004
    width: 71
  - bottleneck: 186
    centre: 0.029
    depth: 3
    dropout: 0.31
    head: linear
    lr: 0.036
    mcc: 0.52
    method: mdd
    neighbours: 0.62
    norm: layer
    reweight: 0.69
    self_training: 0.0
    weight: 0.07
    weight_decay: 0.004
    width: 95
  - bottleneck: 145
    centre: 0.42
    head: relu
    lr: 0.097
    mcc: 2.4
    method: none
    neighbours: 0.67
    reweight: 0.49
    self_training: 0.2
    weight_decay: 0.004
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
