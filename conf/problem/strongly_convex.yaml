# @package _global_
# Ridge regression on both levels, with a closed-form solution.
defaults:
  - convex
  - _self_

problem:
  _target_: bistable.problems.regimes.StronglyConvex
  mu: 0.1  # the modulus of strong convexity
