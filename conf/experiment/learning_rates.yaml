# @package _global_
# The grid of step sizes of Zhang et al.: SSGD on MNIST reweighting.
defaults:
  - override /data: mnist
  - override /solver: ssgd
  - override /hydra/launcher: joblib

figure: learning_rates
K: 3000
repeats: 10
eval_every: 500
sampling: epochs
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      inner.lr: 0.001,0.01,0.1
      outer.lr: 0.5,5
