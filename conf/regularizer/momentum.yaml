# @package _global_
# Momentum 0.9, at the same effective step size.
optimizer:
  momentum: 0.9
inner:
  lr: 0.01
