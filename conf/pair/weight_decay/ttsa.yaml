# @package _global_
# Step sizes that fall faster would have to start too large for a regression.
solver:
  exponents: [0.1, 0.15]
