"""From the config of one job to its finished run."""
