# @package _global_
# For each solver, a grid of step sizes around its best: the candidates of experiment=solvers.
defaults:
  - override /model: linear
  - override /hydra/launcher: joblib

figure: step_sizes
folds: 0
K: null
budget: 200000
seed: ${tuning.seed}
repeats: 2
inner:
  batch_size: 64
outer:
  batch_size: 64
hydra:
  mode: MULTIRUN
  sweeper:
    cases:
      - solver=tsgd T=10 eval_every=25 inner.lr=0.1,0.3,1 outer.lr=100,1000,10000
      - solver=soba eval_every=125 inner.lr=0.3,1,3 outer.lr=100,1000,10000
      - solver=saba eval_every=125 inner.lr=0.03,0.1,0.3 outer.lr=10,100,1000
      - solver=srba eval_every=64 inner.lr=0.1,0.3,1 outer.lr=10,100,1000
      - solver=pbgd eval_every=125 inner.lr=0.1,0.3,1 outer.lr=100,1000,10000
      - solver=meha eval_every=125 inner.lr=0.03,0.1,0.3,1 outer.lr=100,1000,10000
      - solver=amigo,f2sa eval_every=12 inner.lr=0.03,0.1,0.3 outer.lr=100,1000,10000
      - solver=stocbio eval_every=12 inner.lr=0.1,0.3,1 outer.lr=100,1000,10000
      - solver=ttsa eval_every=30 inner.lr=0.1,0.3,1 outer.lr=1000,10000,100000
      - solver=bome eval_every=30 inner.lr=0.1,0.3,1 outer.lr=100,1000,10000
      - solver=random_search eval_every=4 inner.lr=0.3,1,3
