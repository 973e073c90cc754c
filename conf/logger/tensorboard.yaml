# From the `tensorboard` extra. Look at it with `tensorboard --logdir DIR`.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard  # its folder in the run's folder
default_hp_metric: false  # no placeholder metric
