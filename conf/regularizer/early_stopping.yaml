# @package _global_
# A sixth of the steps.
K: 250
