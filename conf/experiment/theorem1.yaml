# @package _global_
# The measured gap, compared with the three bounds of Theorem 1 of Zhang et al.
defaults:
  - override /hydra/launcher: joblib

figure: theorem1
folds: 0
T: 8
stability:
  neighbours: 8
bounds:
  check: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      K: 30,100,300,1000
    cases:
      - problem=strongly_convex,convex,non_convex,holder repeats=60
      - problem=reweighting model=linear data.n_val=125
