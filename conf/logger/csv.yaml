# Lightning's CSVLogger, which gets the means over the repeats. metrics.csv has every repeat.
_target_: pytorch_lightning.loggers.CSVLogger
name: csv  # the sub-folder of the run's folder to write to
