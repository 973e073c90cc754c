"""Utilities that all other packages use: errors, settings, statistics, tensors and saved state."""
