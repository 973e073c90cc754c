# @package _global_
# x holds a reward for each state, and y a table Q. data.n_val counts the demonstrations.
defaults:
  - override /data: gridworld
  - override /model: null
  - override /optimizer: adam

problem:
  _target_: bistable.problems.reward.Reward
  discount: ${oc.select:data.discount,0.9}  # the discount factor of the Bellman equation
measurements:
  return_share:  # the fraction of the expert's gain over random moves that the policy reaches
    _target_: bistable.data.datasets.gridworld.Gridworld
    size: ${data.size}
    slip: ${data.slip}
    discount: ${data.discount}
figure: curves
K: 100
T: 64  # the reward must travel across the grid within one inner loop
eval_every: 20
inner:
  lr: 10.0
  batch_size: 128
outer:
  lr: 0.03
  batch_size: 128
data:
  n_val: 1000
