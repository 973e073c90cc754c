"""The two commands. Nothing outside this package imports Hydra."""
