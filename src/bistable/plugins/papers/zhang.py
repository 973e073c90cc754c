"""What the experiments of Zhang et al. (2024) have in common."""

from collections.abc import Mapping
from typing import Any

from bistable.plugins.papers.published import Row

#: The authors' settings. They draw batches in epochs from all of MNIST, which changes little.
SETTING = {
    "problem": "reweighting",
    "hypergradient": ("auto", "lowrank", "unrolled"),
    "optimizer": "sgd",
    "model": "mlp",
    "model.hidden": "[256]",
    "model.activation": "elu",
    "data": ("mnist", "mnist10k"),
    "data.n_train": 2000,
    "data.n_val": 2000,
    "data.n_test": 1000,
    "data.noise": 0.5,
    "sampling": ("uniform", "epochs"),
    "inner.lr": 0.01,
    "inner.batch_size": 8,
    "outer.lr": 5,
    "outer.batch_size": 8,
}
METRICS = ("val_loss", "test_loss", "test_error", "gap")


def source(file: str, seeds: int) -> str:
    """Return the sentence that says where the authors' numbers come from."""
    return (
        f"The authors' numbers are means of {seeds} seeds on one split, from results/{file} in "
        "github.com/zxlml/BilevelOptimization at commit 35f1139. That is a rerun of 2026, and not "
        "the printed paper."
    )


def rows(job: Mapping[str, Any], curve: Mapping[int, tuple[float, ...]]) -> list[Row]:
    """Return the rows of one job, given its values of the `METRICS` at each step."""
    return [Row(job, dict(zip(METRICS, values, strict=True)), k) for k, values in curve.items()]
