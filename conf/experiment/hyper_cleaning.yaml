# @package _global_
# The hyper-cleaning task of Shen and Chen (2023) with a linear model. It downloads MNIST.
defaults:
  - override /data: mnist
  - override /model: linear
  - override /hydra/launcher: joblib

figure: hyper_cleaning
K: 3000  # for PBGD, whose authors take 40,000; the other cases have their own
eval_every: 500
repeats: 3
sampling: epochs
data:
  n_train: 5000
  n_val: 5000
  n_test: 10000
inner:
  batch_size: 250
outer:
  batch_size: 250
hydra:
  mode: MULTIRUN
  sweeper:
    cases:
      # The authors' settings.
      - >-
        solver=pbgd inner.lr=0.1 outer.lr=0.1 inner.batch_size=null outer.batch_size=null
        solver.auxiliary_lr=0.01 solver.penalty=0.2 solver.ramp=30000
      # These draw a million samples each, at step sizes that the held-out loss has chosen.
      - solver=bome K=333 eval_every=111 inner.lr=1 outer.lr=3000
      - solver=f2sa K=125 eval_every=50 inner.lr=0.3 outer.lr=3000
      - solver=meha K=1333 inner.lr=0.3 outer.lr=300
      - solver=soba K=2000 inner.lr=1 outer.lr=3000
      # Five outer steps of 0.02 move x as far as the authors' hundred steps of 0.001.
      - solver=ud K=5 T=500 inner.lr=0.1 outer.lr=0.02 outer.batch_size=null
      # A million samples again. The last two never meet the validation set, so they need no twins.
      - solver=baseline solver.kind=val_only K=40 T=100 eval_every=10 inner.lr=0.1
      - solver=baseline solver.kind=oracle K=40 T=100 eval_every=10 inner.lr=0.1 swap=false
      - solver=baseline solver.kind=uniform K=40 T=100 eval_every=10 inner.lr=0.03 swap=false
