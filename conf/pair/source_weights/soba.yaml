# @package _global_
# With falling step sizes, y would still be untrained at the end.
inner:
  schedule: constant
outer:
  schedule: constant
