# @package _global_
# With step sizes that fall faster, y would still be untrained at the end.
solver:
  exponents: [0.1, 0.15]
