# @package _global_
# Figure 1 of Zhang et al.: TSGD on MNIST reweighting, against K and T.
defaults:
  - override /hydra/launcher: joblib

repeats: 12  # enough to decide the claims about K and T with nearly every seed
eval_every: 250
folds: 0
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      T: 1,4,16,32
      K: 500,1000,2000,5000
