# @package _global_
inner:
  lr: 0.03
  batch_size: 64
outer:
  lr: 100.0
  batch_size: 64
