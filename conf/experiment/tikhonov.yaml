# @package _global_
# The exact minimiser's replace-one stability against λ and m, compared with the bound 2ρ²/(λm).
defaults:
  - override /data: logistic
  - override /solver: exact
  - override /hydra/launcher: joblib

figure: tikhonov
folds: 0
repeats: 30
stability:
  neighbours: 16
bounds:
  check: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      solver.tikhonov: 0.001,0.01,0.1,1.0
      data.n_train: 25,100,400
