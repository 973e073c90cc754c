# @package _global_
# The cleaning task of benchmark_bilevel: reweighting for a linear model on standardised features.
defaults:
  - override /model: null

problem:
  _target_: bistable.problems.linear_cleaning.LinearCleaning
  start_at: -2.0  # the logit of every weight at the start
inner:
  weight_decay: 0.4  # so that g includes 0.2‖y‖²
