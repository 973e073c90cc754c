# @package _global_
# The step sizes fall with k, so they start larger.
inner:
  lr: 0.1
  batch_size: 64
outer:
  lr: 0.3
  batch_size: 64
