# @package _global_
# Meta-Weight-Net against plain training on long-tailed CIFAR-10, in the setting of Betty's example
# learning_to_reweight. docs/images.md gives its cost, and says where the two differ.
defaults:
  - override /data: cifar10
  - override /model: resnet
  - override /problem: weight_net

figure: curves
K: 10000
T: 1
repeats: 3
swap: false  # a twin's validation images would be missing from the training set
eval_every: 500
sampling: epochs
problem:
  normalize: false  # as in Betty's example
model:
  depth: 32
data:
  n_train: null
  n_val: 1000
  balanced: true
  augment: true
inner:
  lr: 0.1
  batch_size: 100
  momentum: 0.9
  nesterov: false
  weight_decay: 5e-4
  schedule: step
  milestones: [0.5, 0.75]
  gamma: 0.1
outer:
  lr: 1e-3  # Betty's is 1e-5, but its weight network sums the 100 hidden units that ours averages
  batch_size: 100
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data.imbalance: 200,100,50
    cases:
      - solver=tsgd
      - solver=baseline solver.kind=uniform
