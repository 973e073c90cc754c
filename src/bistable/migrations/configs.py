"""Migrating the config of a stored job, so that it means today what it meant then."""

from functools import reduce
from typing import Any

from bistable.migrations import language, reader_keys
from bistable.migrations.idle_keys import reset_idle_keys

Json = dict[str, Any]

#: Where each module that an earlier release's `_target_` may name lies now. The first match counts.
MOVED = {
    "bistable.data.sources.arrays": "bistable.plugins.files.arrays",
    "bistable.data.sources.folder": "bistable.plugins.files.folder",
    "bistable.data.sources.table": "bistable.plugins.files.table",
    "bistable.data.sources": "bistable.data.datasets",
    "bistable.hypergradients.lowrank": "bistable.plugins.fastpath.lowrank",
    "bistable.ingest.corpus": "bistable.plugins.language.corpus",
    "bistable.ingest": "bistable.plugins.files",
    "bistable.models.causal_lm": "bistable.plugins.language.causal_lm",
    "bistable.models.cnn": "bistable.models.zoo.cnn",
    "bistable.models.group_norm_cnn": "bistable.models.zoo.group_norm_cnn",
    "bistable.models.mlp": "bistable.models.zoo.mlp",
    "bistable.models.tiny_lm": "bistable.plugins.language.tiny_lm",
    "bistable.problems.source_weights": "bistable.plugins.language.source_weights",
}
# A level before it had milestones, a warm-up, clipping and Nesterov's momentum.
_WITHOUT_RECIPE: Json = {
    "milestones": [0.5, 0.75],
    "gamma": 0.1,
    "warmup": 0.0,
    "clip": None,
    "nesterov": False,
}
#: Each key that an earlier release lacked, with the value that does what that release did. A
#: dotted key is added only where its section exists.
ADDED: Json = {
    "callbacks": {},
    "measurements": {},
    "trainer": {},
    "objective": "val_loss",
    "folds": 0,
    "control": False,
    "debug": False,
    "check_model": True,
    "accept_edits": False,
    "pool": None,
    "tune": [],
    "tuning": {"seed": 999999, "repeats": None},
    "compile": False,
    "clean.method": "weights",
    "data.classes": None,
    "data.balanced": False,
    "data.thin_after_split": False,
    "data.augment": False,
    "budget": None,
    "inner.optimizer": "sgd",
    "inner.momentum": 0.0,
    "inner.betas": [0.9, 0.999],
    "inner.eps": 1e-8,
    **{
        f"{level}.{key}": value
        for level in ("inner", "outer")
        for key, value in _WITHOUT_RECIPE.items()
    },
    "eval_epochs": None,
}
#: Likewise the arguments that a problem or solver has gained since format 2, by option and class.
#: A new config that lacks one gets the constructor's default.
ADDED_TO_PROBLEMS: dict[tuple[str, str], Json] = {
    ("weight_decay", "WeightDecay"): {"ceiling": None},
    ("weight_net", "WeightNet"): {"integral": False},
}
ADDED_TO_SOLVERS: dict[tuple[str, str], Json] = {("f2sa", "F2SA"): {"tied": False}}
ADDED_ARGUMENTS = {"problem": ADDED_TO_PROBLEMS, "solver": ADDED_TO_SOLVERS}


def complete_config(stored: Json) -> Json:
    """Return a copy of a config with today's `_target_`s, and with each key that it lacks.

    New configs pass through here too, since a user's own YAML files may be of an earlier release.
    """
    result = _with_moved_targets(stored)
    for key, value in ADDED.items():
        *sections, name = key.split(".")
        node = result
        for section in sections:
            node = node.get(section) or {}
        node.setdefault(name, _with_moved_targets(value))
    if (result.get("optimizer") or {}).get("_target_") == "torch.optim.SGD":
        result["optimizer"].setdefault("nesterov", False)
    if (result.get("model") or {}).get("_target_") == language.CAUSAL_LM:
        result["model"].setdefault("base_dtype", None)
    reader_keys.complete(result.get("data") or {})
    return dict(result)


def moved(target: Any) -> Any:
    """Return today's dotted name of a `_target_`, which is the same unless its module has moved."""
    for old, new in MOVED.items():
        if isinstance(target, str) and target.startswith(f"{old}."):
            return new + target.removeprefix(old)
    return target


def _with_moved_targets(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_moved_targets(entry) for entry in node]
    if not isinstance(node, dict):
        return node
    return {
        key: moved(value) if key == "_target_" else _with_moved_targets(value)
        for key, value in node.items()
    }


def migrate_config(job: Json, version: int) -> Json:
    """Return the config of a job that a summary or a manifest of the format `version` holds."""
    result = complete_config(job["config"])
    if version < 3:
        _add_arguments(result, job["overrides"])
    if version < 4:
        _from_format_3(result, job["overrides"])
        reset_idle_keys(result)
        reader_keys.keep_earlier_rules(result.get("data") or {})
        language.from_format_3(result)
    return result


def _add_arguments(config: Json, overrides: list[str]) -> None:
    """Give the problem and the solver of format 1 or 2 the arguments that they have gained."""
    for part, table in ADDED_ARGUMENTS.items():
        for (option, name), added in table.items():
            is_packaged = config[part]["_target_"] == f"bistable.{part}s.{option}.{name}"
            if is_packaged or f"{part}={option}" in overrides:
                config[part] = added | config[part]


def _from_format_3(config: Json, overrides: list[str]) -> None:
    """Change the config of a job of format 3 or earlier, so that it means today what it meant."""
    # Today's `epochs: null` is what 60 was. With a K or a budget, any number did nothing.
    if "epochs" in config and (config["epochs"] == 60 or config["K"] or config["budget"]):
        config["epochs"] = None
    # n_train counted the samples before thinning. So it does in any job that is added to the sweep.
    config["data"]["thin_after_split"] = True
    if config["problem"]["_target_"] == "bistable.problems.weight_net.WeightNet":
        config["problem"]["normalize"] = False  # a user's subclass may not take this argument
    if config["solver"]["_target_"] == "bistable.solvers.pbgd.PBGD":
        config["solver"]["auxiliary_lr"] = None
    if refit := (config.get("clean") or {}).get("refit"):
        if refit["epochs"] == 15:
            refit["epochs"] = None
        else:  # its limits held for any number of epochs
            refit |= {"fewest_steps": refit.get("fewest_steps", 300), "most_steps": 6000}
    for override in overrides:  # an infinite value was stored as null
        key, _, value = override.lstrip("+").partition("=")
        *sections, name = key.split(".")
        node = reduce(lambda node, section: node.get(section) or {}, sections, config)
        if value.lower() in ("inf", "-inf", "nan") and node.get(name, "") is None:
            node[name] = float(value)
