# Slurm through submitit, from the `slurm` extra. Add hydra.launcher.partition=... as needed.
defaults:
  - submitit_slurm

timeout_min: 240  # of one job
cpus_per_task: 4  # cores of one job
mem_gb: 8  # memory of one job
max_num_timeout: 20  # a job that runs out of time is queued again, and continues
