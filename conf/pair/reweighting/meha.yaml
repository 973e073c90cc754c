# @package _global_
inner:
  lr: ${by_task:0.3,0.05}
  batch_size: 64
outer:
  lr: 1000.0
  batch_size: 64
