# @package _global_
# K random candidates for x, each with T steps on y. The least validation loss wins.
solver:
  _target_: bistable.solvers.random_search.RandomSearch
  low: -5.0  # each entry of x is drawn from here
  high: 5.0  # to here
T: 64
inner:
  lr: 0.3
  batch_size: 64
