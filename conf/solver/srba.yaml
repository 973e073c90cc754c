# @package _global_
# SRBA is SOBA with SARAH's variance reduction, which passes over all samples once in each period.
solver:
  _target_: bistable.solvers.srba.SRBA
  period: null  # the steps between two such passes; null is as many as draw that many samples
T: 1
