# @package _global_
inner:
  lr: ${by_task:0.3,0.1}
  batch_size: 64
outer:
  lr: 100.0
  batch_size: 64
