# Runs jobs with Ray on this machine, and needs the `ray` extra. To join a cluster, use ray_cluster.
defaults:
  - ray

ray:
  init:
    address: local  # start a new instance
    include_dashboard: false  # it needs further packages
    logging_level: error  # no start-up banner
    object_store_memory: null  # Ray's default; the launcher's own is refused by a cluster
  remote:
    num_cpus: 1  # cores of one job
    num_gpus: null  # GPUs of one job, such as 0.5; null is 1 with device=cuda
