"""Hydra takes sweepers from this namespace only."""

from bistable.cli import sweeper


class GridSweeper(sweeper.GridSweeper):
    pass
