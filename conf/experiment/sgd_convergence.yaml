# @package _global_
# The averaged iterate's excess loss, compared with the convex and the strongly convex rate.
defaults:
  - override /model: linear
  - override /solver: sgd
  - override /hydra/launcher: joblib

figure: sgd_convergence
folds: 0
swap: false
eval_every: 10000
dtype: float64
solver:
  radius: 5.0
  average: true
model:
  init_scale: 0.0
inner:
  batch_size: 1
data:
  n_train: 500
  noise: 0.0
  max_norm: 1.0
bounds:
  check: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: logistic,mnist10k
      K: 10,100,1000,10000
    cases:
      - solver.rate=convex solver.tikhonov=0.0
      - solver.rate=strongly_convex solver.tikhonov=0.01
