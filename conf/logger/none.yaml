mode: disabled  # the run folder alone
_target_: null  # any Lightning logger, in place of W&B
