# @package _global_
# While the penalty is small, y steps along the sum of two gradients.
inner:
  lr: ${by_task:0.1,0.05}
