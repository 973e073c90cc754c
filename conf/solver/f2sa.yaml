# @package _global_
# F2SA needs only first derivatives. It adds a growing penalty λ on g to f. y sees the validation
# set.
solver:
  _target_: bistable.solvers.f2sa.F2SA
  penalty: 4.0  # λ at the start
  growth: 0.14  # λ grows like k to this power
  tied: true  # the step size of x falls as λ grows, as in the paper
T: 10
