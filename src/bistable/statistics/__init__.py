"""Confidence intervals, the sampling error of rows, and the correction for several tests."""
