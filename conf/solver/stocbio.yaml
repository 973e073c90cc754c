# @package _global_
# stocBiO takes T steps on y, and one step on x with a Neumann series for the implicit gradient.
solver:
  _target_: bistable.solvers.stocbio.StocBiO
  Q: 10  # Hessian-vector products in the series
T: 10
