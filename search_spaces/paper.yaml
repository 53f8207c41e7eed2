# The ABAS paper's space. It searches DANN and ALDA separately: fix one with --method.
parameters:
  method: [dann, alda]
  depth: {range: [2, 7]}
  width: [64, 128, 256, 512, 1024, 2048, 4096]
  dropout: {range: [0, 1]}
  bottleneck: [64, 128, 256, 512, 1024]
  weight: {range: [0, 2]}
  head: plain
  lr: 0.01
  backbone_rate: 0.1
  weight_decay: 0.001
