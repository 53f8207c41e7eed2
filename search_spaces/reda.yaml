# The REDA paper's one configuration, for `abas train`. Choose its branch with --method.
parameters:
  method: dann
  depth: 3
  width: 1024
  dropout: 0.5
  weight: 1
  lr: 0.01
  exit_lr: 0.01
  backbone_rate: 0.1
  weight_decay: 0.001
  mu: 1
  temperature: 2.5
  alpha: 0.5
