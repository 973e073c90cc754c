# @package _global_
# y must restart at each outer step, which makes TSGD the same as UD.
solver:
  _target_: bistable.solvers.ud.UD
