# Ends a run whose metric has stopped improving. The run counts as finished, at its k.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val_loss  # any column of metrics.csv, as the mean over the repeats
  mode: min  # or max
  patience: 3  # evaluations without an improvement
  min_delta: 0.0  # the least change that counts as one
