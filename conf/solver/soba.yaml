# @package _global_
# One loop for y, x and the linear system of the implicit gradient.
solver:
  _target_: bistable.solvers.soba.SOBA
T: 1
inner:
  lr: 0.3
  batch_size: 64
  schedule: inverse_sqrt
outer:
  lr: 1000.0
  batch_size: 64
  schedule: inverse_sqrt
