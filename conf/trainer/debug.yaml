# @package _global_
# Stop at the first NaN, and keep the traceback of any error.
defaults:
  - default
  - _self_

trainer:
  detect_anomaly: true
debug: true
