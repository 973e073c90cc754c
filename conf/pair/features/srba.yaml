# @package _global_
inner:
  lr: ${by_task:0.1,0.05}
  batch_size: 64
outer:
  lr: ${by_task:0.2,0.05}
  batch_size: 64
