# @package _global_
# Scales the initial weights by a tenth.
model:
  init_scale: 0.1
