# @package _global_
# TTSA takes one step on y and a slower one on x, with a random term of a Neumann series.
solver:
  _target_: bistable.solvers.ttsa.TTSA
  Q: 10  # the term is drawn from the first Q of the series
  exponents: [0.4, 0.6]  # [a, b]: the inner step size falls like k^-a, and the outer like k^-b
T: 1
