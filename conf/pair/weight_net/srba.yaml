# @package _global_
# y must learn before x moves far, or all weights end near 1.
inner:
  lr: ${by_task:0.3,0.1}
outer:
  lr: 0.005
