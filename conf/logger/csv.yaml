# The means alone, in Lightning's layout. The run's own metrics.csv has every repeat.
_target_: pytorch_lightning.loggers.CSVLogger
name: csv  # its folder in the run's folder
