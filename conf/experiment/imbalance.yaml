# @package _global_
# The task of Ren et al. (2018): few fours among many nines, and ten balanced validation images.
# docs/other-papers.md says where it differs from theirs.
defaults:
  - override /data: small_mnist
  - override /model: lenet
  - override /optimizer: adam
  - override /hydra/launcher: joblib

figure: imbalance
repeats: 20
tune: [inner.lr, outer.lr]
tuning:
  repeats: 2
K: 500
T: 1
eval_every: 100
sampling: epochs
data:
  classes: [9, 4]
  n_train: 5000
  n_val: 10
  n_test: 500
  balanced: true
  noise: 0.0
inner:
  optimizer: adam
  batch_size: 100
outer:
  batch_size: null
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.imbalance: 9,199  # 90% and 99.5% nines
      inner.lr: 0.0003,0.001,0.003,0.01
    cases:
      - solver=l2rw inner.lr=0.001,0.003,0.01,0.03
      - solver=tsgd inner.lr=0.001,0.003,0.01 outer.lr=0.5,2,8
      # These two never meet the validation set, so their gap is zero and they need no twins.
      - solver=baseline solver.kind=uniform,inverse_frequency swap=false
      - solver=baseline solver.kind=val_only inner.batch_size=null inner.lr=0.00003,0.0001,0.0003,0.001
