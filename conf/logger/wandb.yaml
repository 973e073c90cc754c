mode: auto  # online if you are logged in, and otherwise offline; or offline
project: bistable  # the W&B project
entity: null  # the W&B team or user; null is your default
share_samples: false  # also log a cleaning run's suspects, with their ids and labels
_target_: null  # any Lightning logger, in place of W&B
