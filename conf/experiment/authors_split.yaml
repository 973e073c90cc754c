# @package _global_
# The gap of Zhang et al. at T = 32: on their split with and without outer steps, and on fresh ones.
defaults:
  - override /hydra/launcher: joblib

figure: authors_split
K: 5000
eval_every: 250
sampling: epochs
hydra:
  mode: MULTIRUN
  sweeper:
    cases:
      - data=authors_split outer.lr=5,0
      - data=mnist
