# @package _global_
# y takes one step for each of x, so the run needs many.
K: 1500
eval_every: 300
