"""From Hydra's files and overrides to the checked config of a job."""
