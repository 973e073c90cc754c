# @package _global_
# SGD's stability against the number of steps, compared with the bound (2ρ²/m)Σα and with the gap.
defaults:
  - override /model: linear
  - override /solver: sgd
  - override /hydra/launcher: joblib

figure: sgd_stability
folds: 0
repeats: 20
eval_every: 1000
inner:
  lr: 0.5
  batch_size: 1
data:
  n_train: 50
  n_val: 50
  n_test: 200
  noise: 0.0
  max_norm: 1.0
stability:
  neighbours: 5
  orders: 4
bounds:
  check: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: logistic,mnist10k
      K: 30,100,300,1000
