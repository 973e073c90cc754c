# Needs the `tensorboard` extra. View the logs with `tensorboard --logdir DIR`.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard  # the sub-folder of the run's folder to write to
default_hp_metric: false  # no placeholder metric
