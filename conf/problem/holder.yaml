# @package _global_
# The outer loss |r|^(1+α)/(1+α): convex, with a gradient that is only Hölder.
defaults:
  - convex
  - _self_

problem:
  _target_: bistable.problems.regimes.Holder
  alpha: 0.5  # the Hölder exponent
