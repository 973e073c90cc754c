"""Exact derivatives of reweighting for MLPs and linear models, much faster than autograd's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bistable.core.plugin import Plugin

if TYPE_CHECKING:
    from bistable.hypergradients.fast_paths import FastPaths


class FastPathPlugin(Plugin):
    """Offers the fast paths to the problems that they apply to."""

    def faster(self, problem: Any) -> FastPaths:
        from bistable.plugins.fastpath.choosing import fast_paths_for

        return fast_paths_for(problem)
