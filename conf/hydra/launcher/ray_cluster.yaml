# Runs jobs on a running Ray cluster, and needs the `ray` extra. Every node must see the sweep's
# folder and the data.
defaults:
  - ray_local

ray:
  init:
    address: auto  # the cluster that this machine is part of, or HOST:PORT of its head
