# @package _global_
# UD overfits its validation set, as in Bao et al. (2021), with a tenth of their samples.
# docs/other-papers.md says how else it differs, and has the keys for their full setting.
defaults:
  - override /data: small_digits
  - override /solver: ud
  - override /hydra/launcher: joblib

figure: ud_overfitting
K: 400
repeats: 10
eval_every: 10
sampling: epochs
model:
  hidden: [32]
data:
  n_train: 200
  n_val: 20
inner:
  lr: 1.0
  batch_size: 50
outer:
  lr: 10.0
  batch_size: null
hydra:
  mode: MULTIRUN
  sweeper:
    cases:
      - T=16,32,64,128
      - T=128 outer.weight_decay=0.0003,0.003
      - T=128 inner.weight_decay=0.003,0.03
