# @package _global_
inner:
  lr: ${by_task:0.3,0.05}
