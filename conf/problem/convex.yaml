# @package _global_
# Log-cosh regression: convex, 1-Lipschitz and 1-smooth. The other regimes take these settings.
defaults:
  - override /data: regression
  - override /model: null

problem:
  _target_: bistable.problems.regimes.Convex
T: 8
dtype: float64
inner:
  lr: 0.5
outer:
  lr: 0.2
data:
  n_train: 200
  n_val: 50
