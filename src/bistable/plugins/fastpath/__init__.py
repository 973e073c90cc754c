"""Exact derivatives of reweighting for MLPs and linear models, much faster than autograd's."""

from bistable.core.plugin import Plugin


class FastPathPlugin(Plugin):
    """Offers the fast paths to the problems that they apply to."""
