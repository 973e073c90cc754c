# Ray on this machine, from the `ray` extra. hydra.launcher.ray.init.address=auto joins a cluster.
defaults:
  - ray

ray:
  init:
    address: local  # start a new instance
    include_dashboard: false  # it needs further packages
    logging_level: error  # no start-up banner
  remote:
    num_cpus: 1  # cores of one job
