"""Stochastic bilevel optimization, its stability and its generalization.

The names below are the public API. Each is imported on first use, so that the commands start
without PyTorch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Evaluation": "callbacks.evaluation",
    "Replicas": "data.replicas",
    "Samples": "data.samples",
    "mnist10k": "data.sources.mnist",
    "InputError": "errors",
    "ConjugateGradient": "hypergradients.cg",
    "Direct": "hypergradients.direct",
    "Neumann": "hypergradients.neumann",
    "Truncated": "hypergradients.truncated",
    "Unrolled": "hypergradients.unrolled",
    "Problem": "problems.base",
    "Classification": "problems.classification",
    "Reweighting": "problems.reweighting",
    "load_run": "report.sweep",
    "load_model": "runs.loading",
    "predict": "runs.loading",
    "Level": "settings",
    "Split": "settings",
    "SGD": "solvers.sgd",
    "SSGD": "solvers.ssgd",
    "TSGD": "solvers.tsgd",
    "UD": "solvers.ud",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bistable' has no attribute {name!r}")
    return getattr(import_module(f"bistable.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
