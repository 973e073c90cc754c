# @package _global_
# A tenth of the initial weights.
model:
  init_scale: 0.1
