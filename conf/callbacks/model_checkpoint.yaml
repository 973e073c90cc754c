# Saves the state at the best evaluation in checkpoints/model_checkpoint, besides the last state.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  # With monitor=null, the metric is heldout_loss, or val_loss if there are no twins and no folds.
  monitor: null  # the metric to watch, as a mean over the repeats
  mode: min  # whether the metric is best at its min or its max
  save_top_k: 1  # how many checkpoints to keep; -1 keeps all
  filename: "{step}"  # the checkpoint's name, in which {step} is k
