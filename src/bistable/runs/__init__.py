"""The run folder: writing, reading and resuming it, and its mirror in W&B."""
