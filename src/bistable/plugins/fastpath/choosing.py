"""Choose the fast paths that apply to a problem."""

from typing import Any

from bistable.hypergradients.fast_paths import FastPaths
from bistable.models.network import networks_of
from bistable.plugins.fastpath.kernels.threads import cached_workspaces
from bistable.plugins.fastpath.linear import LinearClosedForm
from bistable.plugins.fastpath.lowrank import LowRank
from bistable.plugins.fastpath.sparse import SparseForward


def fast_paths_for(problem: Any) -> FastPaths:
    """Return the fast paths for the problem that a new solver has prepared."""
    # A new solver allocates its own workspaces, so that a measurement of its memory counts them.
    cached_workspaces.cache_clear()
    networks = [network for network in networks_of(problem) if network.prepared]
    forwards = {network: SparseForward.of(network) for network in networks}
    return FastPaths(
        estimator=LowRank() if LowRank.applies_to(problem) else None,
        inner=LinearClosedForm.of(problem, inner=True),
        outer=LinearClosedForm.of(problem, inner=False),
        forwards={network: forward for network, forward in forwards.items() if forward},
    )
