"""The unrolled hypergradient of reweighting, without forming the first layer at each step."""

from bistable.plugins.fastpath.lowrank.estimator import LowRank

__all__ = ["LowRank"]
