# @package _global_
# SOBA takes one step on each of y, x and the implicit gradient's linear system.
solver:
  _target_: bistable.solvers.soba.SOBA
T: 1
inner:
  schedule: inverse_sqrt
outer:
  schedule: inverse_sqrt
