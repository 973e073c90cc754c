# @package _global_
# The gap of ANIL on Omniglot, against K, T and the number m1 of training tasks.
defaults:
  - override /data: omniglot
  - override /problem: few_shot
  - override /hydra/launcher: joblib

eval_every: 100
model:
  channels: [16, 16, 16]
data:
  n_test: 500
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      T: 1,8
      data.n_val: 125,500,2000
      K: 100,400
