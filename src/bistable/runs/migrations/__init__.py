"""Bringing what earlier releases stored to today's format, when it is loaded."""
