"""Bringing what earlier releases stored to today's format, when it is loaded.

No other code knows the earlier formats. Where a stored run must go on as it began, a migration
sets an ordinary key or flag that says so. This package lies below the solvers because Lightning
hands a checkpoint straight to a solver.
"""
