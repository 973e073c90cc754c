"""Turning a source of data into splits, replicas and batches."""
