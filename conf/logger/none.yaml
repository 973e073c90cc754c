mode: disabled  # no logger; the results are in the run's folder alone
_target_: null  # any Lightning logger, in place of W&B
