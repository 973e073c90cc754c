"""What is measured of a solver, and the statements of theory that are held against it."""
