"""Intervals, the error that the draw of rows adds, and the correction for several tests."""
