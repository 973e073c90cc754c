# @package _global_
# The test loss under four stopping rules: at K, by val_loss, by the folds, and in hindsight.
defaults:
  - override /data: small_digits
  - override /model: linear
  - override /optimizer: adam
  - override /hydra/launcher: joblib

figure: stopping
K: 200
T: 16
eval_every: 5
repeats: 8
folds: 5
swap: false
inner:
  lr: 0.5
  batch_size: null
outer:
  lr: 0.15
  batch_size: null
hydra:
  mode: MULTIRUN
  sweeper:
    cases:
      - problem=reweighting data.n_train=500 data.noise=0.5 inner.lr=1  # its weights start at ½
      - problem=weight_decay problem.per=parameter data.n_train=100 data.noise=0.2
    params:
      data.n_val: 25,100,400
