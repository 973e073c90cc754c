# @package _global_
# On a table, a small start leaves less of a random function, which few rows could not correct.
model:
  init_scale: ${for_tables:0.3,1.0}
