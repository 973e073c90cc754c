# @package _global_
# While the penalty ramps up, y steps along the sum of two gradients.
inner:
  lr: 0.05
