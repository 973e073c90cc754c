# @package _global_
# Single-timescale SGD takes one inner step, then one outer step.
solver:
  _target_: bistable.solvers.ssgd.SSGD
  simultaneous: false  # take both gradients at (x_k, y_k), as Algorithm 1 is printed
T: 1
