# @package _global_
# Figure 1 up to K = 2000, with UD beside TSGD.
defaults:
  - figure1
  - _self_

repeats: 5
hydra:
  sweeper:
    params:
      solver: tsgd,ud
      T: 1,8,32
      K: 500,2000
