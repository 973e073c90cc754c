"""What keys, options and metrics are called in figures and pages."""

from collections.abc import Sequence
from typing import Any

KEYS = {"data.n_val": "m₁", "data.n_train": "m", "solver.tikhonov": "λ"}
AXES = {
    "k": "steps k",
    "K": "steps K",
    "T": "inner steps T",
    "data.n_val": "validation samples m₁",
    "data.n_train": "training samples m",
    "solver.tikhonov": "regularization λ",
}
METRICS = {
    "train_loss": "training loss",
    "val_loss": "validation loss",
    "test_loss": "test loss",
    "train_error": "training error",
    "val_error": "validation error",
    "test_error": "test error",
    "auroc": "AUROC of the weights",
    "beta_l1": "stability β₁",
    "beta_l2_sq": "stability β₂²",
    "uniform_stability": "uniform stability",
    "excess_loss": "excess loss",
    "hypergradient_error": "relative error of the hypergradient",
}
BUILT_IN = {
    *METRICS,
    *("train_val_gap", "gap", "swap_gap", "replace_one_gap", "beta_l2_sq_x", "beta_l2_sq_y"),
}
METHODS = {
    "reweighting": "reweighting, then training afresh",
    "weighted_model": "the reweighted model itself",
    "unweighted": "unweighted training",
    "trusted_only": "the trusted set alone",
    "pooled": "both sets pooled",
    "trusted_loss": "flagging by the trusted model",
    "oracle": "oracle: right labels and trusted set",
}
SELF_EXPLANATORY = ("solver", "problem", "hypergradient", "data", "regularizer", "solver.rate")


def setting(key: str, value: Any) -> str:
    if key == "solver":  # any other goes by its own name
        return str(value).upper() if value in ("ssgd", "tsgd", "ud", "sgd") else str(value)
    if key in SELF_EXPLANATORY:
        return str(value).replace("_", " ")
    return f"{KEYS.get(key, key)} = {value}"


def settings(keys: Sequence[str], values: Sequence[Any]) -> str:
    return ", ".join(map(setting, keys, values))
