# @package _global_
# A sample is a task, and x is trained on data.n_val of them.
defaults:
  - override /model: group_norm_cnn
  - override /optimizer: adam

problem:
  _target_: bistable.problems.few_shot.FewShot
  method: anil  # x is the features, under a head that starts at 0; in maml, the whole start
  ways: 5  # N, the classes of a task
  shots: 1  # samples of each class in the support set
  queries: 1  # samples of each class in the query set
  features: 64  # the model's outputs, for anil alone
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
