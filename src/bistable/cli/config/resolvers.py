"""The interpolations by which a config file chooses between two defaults."""

from omegaconf import DictConfig, OmegaConf

#: The jobs that get the defaults for tables: each key, with the values that it may have.
TABLE_JOBS = {
    "data.source._target_": (
        "bistable.plugins.files.table.reader.read_table",
        "bistable.plugins.files.arrays.read_arrays",
    ),
    "problem._target_": ("bistable.problems.reweighting.Reweighting",),
    "solver._target_": (
        "bistable.solvers.tsgd.TSGD",
        "bistable.solvers.baseline.Baseline",
    ),
    "model._target_": ("bistable.models.zoo.mlp.MLP",),
    "model.batch_norm": (False,),
    "optimizer._target_": ("torch.optim.SGD",),
    "inner.optimizer": ("sgd",),
    "inner.momentum": (0,),
}


def _by_task(with_classes: float, in_regression: float, *, _root_: DictConfig) -> float:
    """Choose a value by `data.task`. This is the resolver of `${by_task:2.0,0.1}`.

    Regression needs smaller step sizes, since the gradient of a squared error is not bounded.
    """
    return in_regression if OmegaConf.select(_root_, "data.task") == "regression" else with_classes


def _for_tables(chosen: float, otherwise: float, *, _root_: DictConfig) -> float:
    """Return `chosen` in one of the `TABLE_JOBS` whose network has one hidden layer.

    This is the resolver of `${for_tables:0.2,0.01}`. Steps of that size, from so small a start,
    would not suit a deeper network, momentum or Adam.
    """
    if any(OmegaConf.select(_root_, key) not in values for key, values in TABLE_JOBS.items()):
        return otherwise
    hidden = OmegaConf.select(_root_, "model.hidden")
    return otherwise if OmegaConf.is_list(hidden) and len(hidden) != 1 else chosen


def register_resolvers() -> None:
    """Make `by_task` and `for_tables` known to OmegaConf."""
    OmegaConf.register_new_resolver("by_task", _by_task, replace=True)
    OmegaConf.register_new_resolver("for_tables", _for_tables, replace=True)
