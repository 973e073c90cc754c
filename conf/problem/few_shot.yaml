# @package _global_
# Few-shot learning. Each sample is a task, and x is trained on data.n_val tasks.
defaults:
  - override /model: group_norm_cnn
  - override /optimizer: adam

problem:
  _target_: bistable.problems.few_shot.FewShot
  method: anil  # anil adapts a linear head to each task, and maml adapts the whole model
  ways: 5  # the number of classes in a task
  shots: 1  # samples of each class in the support set
  queries: 1  # samples of each class in the query set
  features: 64  # the number of the model's outputs, for anil alone
figure: few_shot
folds: 0
T: 4
repeats: 3
eval_every: 250
inner:
  lr: 0.3
  batch_size: null
outer:
  lr: 0.002
  batch_size: 16
data:
  n_train: 100
  noise: 0.0
