# @package _global_
# The step sizes fall with k, so they start larger.
inner:
  lr: ${by_task:0.5,0.1}
  batch_size: 64
outer:
  lr: 0.5
  batch_size: 64
