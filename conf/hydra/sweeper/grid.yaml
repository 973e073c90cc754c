_target_: hydra_plugins.bistable_sweeper.GridSweeper
params: null  # the axes, as in `T: 1,4,16`
cases: null  # lines of overrides; the axes are swept once for each
