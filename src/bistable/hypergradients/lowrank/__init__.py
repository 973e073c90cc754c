"""The unrolled hypergradient of reweighting, without forming the first layer at each step."""

from bistable.hypergradients.lowrank.estimator import LowRank

__all__ = ["LowRank"]
