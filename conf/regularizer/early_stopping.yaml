# @package _global_
# Stops after a sixth of the steps.
K: 250
