mode: auto  # `offline`, or `auto`, which is online if you are logged in and otherwise offline
project: null  # the W&B project; null is WANDB_PROJECT, or else bistable
entity: null  # the W&B team or user; null is WANDB_ENTITY, or else your default
share_samples: false  # also log a cleaning run's suspects, with their ids and labels
_target_: null  # any Lightning logger, in place of W&B
