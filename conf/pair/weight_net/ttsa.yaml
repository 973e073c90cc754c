# @package _global_
# y must learn before x moves far, or all weights end near 1.
solver:
  exponents: [0.1, 0.15]
inner:
  lr: ${by_task:0.5,0.1}
  batch_size: 256
outer:
  lr: 0.008
