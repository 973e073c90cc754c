"""Stochastic bilevel optimization, its stability and its generalization."""
