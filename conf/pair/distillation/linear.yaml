# @package _global_
# The model starts at zero, so that the synthetic inputs need not make up for a random start.
model:
  init_scale: 0.0
