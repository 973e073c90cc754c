# Ends a run whose metric has stopped improving. The run counts as finished, at the step it reached.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  # With monitor=null, the metric is heldout_loss, or val_loss if there are no twins and no folds.
  monitor: null  # the metric to watch, as a mean over the repeats
  mode: min  # whether the metric is best at its min or its max
  # With patience=null, that number is 3, or 16 if there are folds and eval_every is null.
  patience: null  # the run ends after this many evaluations without an improvement
  min_delta: 0.0  # the smallest change that counts as an improvement
