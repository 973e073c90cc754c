"""From a source to splits, replicas and batches."""
