"""Estimators of the outer gradient, one per file."""
