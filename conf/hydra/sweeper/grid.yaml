# The default sweeper, which runs every combination. Any other sweeper has a _target_.
params: null  # the swept keys and their values, as in `T: 1,4,16`
cases: null  # lines of overrides; `params` are swept once for each line
