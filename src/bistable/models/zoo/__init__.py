"""The package's own models."""
