# @package _global_
# Ridge regression, whose penalty is learned on the validation set.
defaults:
  - override /data: regression
  - override /model: null

problem:
  _target_: bistable_ridge.training.Ridge
ridge:
  tolerance: 0.02  # y has converged if it lies this close to the exact solution
figure: curves
K: 100
T: 8
inner:
  lr: 1.0
  batch_size: null
outer:
  lr: 2.0
  batch_size: null
data:
  n_train: 30
  n_val: 50
