# @package _global_
# With a constant step size, x moves faster than z can follow, and g(x, z) grows without bound.
inner:
  batch_size: 64
outer:
  lr: 0.1
  batch_size: 64
  schedule: inverse_sqrt
