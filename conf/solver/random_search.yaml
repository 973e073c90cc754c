# @package _global_
# Tries K random values of x, each with T steps on y, and keeps that with the lowest validation
# loss.
solver:
  _target_: bistable.solvers.random_search.RandomSearch
  low: null  # the lower limit for the entries of x; null is the problem's choice, usually -5
  high: null  # the upper limit; null is the problem's choice, usually 5
T: 64
