# @package _global_
# Stability in the strongly convex, convex and non-convex regime, beside the paper's table of rates.
defaults:
  - override /hydra/launcher: joblib

figure: regimes
folds: 0
K: 1024
eval_every: 32
repeats: 40
outer:
  lr: 0.05
data:
  n_test: 200
stability:
  neighbours: 8
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      problem: strongly_convex,convex,non_convex
      data.n_val: 25,100,400
    cases:
      - solver=ssgd T=1
      - solver=tsgd
