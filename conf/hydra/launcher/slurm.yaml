# Runs jobs on Slurm through submitit, and needs the `slurm` extra. Add further settings as
# hydra.launcher.partition=...
defaults:
  - submitit_slurm

timeout_min: 240  # the time limit of one job, in minutes
cpus_per_task: 4  # the cores of one job
mem_gb: 8  # the memory of one job, in GB
max_num_timeout: 20  # how often a job that runs out of time is queued again to continue
