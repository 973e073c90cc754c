# @package _global_
# The loss 1 − exp(−r²/2): Lipschitz and smooth, but not convex.
defaults:
  - convex
  - _self_

problem:
  _target_: bistable.problems.regimes.NonConvex
