"""Results of earlier releases that are known to be wrong. CHANGELOG.md lists the same faults.

A run that has one still opens and continues, but says so wherever it is shown.
"""

import re
from collections.abc import Iterator
from typing import Any

CURE = "Run it again into a new folder, with today's defaults."
# The names of torchvision's random transforms, which a config may hold.
RANDOM_TRANSFORMS = r"torchvision\.transforms\.(v2\.)?(Rand|ColorJitter|\w*Augment|AugMix)"


def known_faults(
    config: dict[str, Any],
    overrides: list[str],
    began_in_format: int,
    scores_at_random: bool = False,
) -> list[str]:
    """Return a sentence for each fault that a run with this config has, or may have.

    `scores_at_random` says that its data have been seen to give random validation or test samples.
    """
    found = [*_in_settings(config, overrides)]
    if began_in_format <= 2:
        found += _in_the_code_of_format_2(config)
    data = config.get("data") or {}
    is_random = scores_at_random or re.search(RANDOM_TRANSFORMS, str(data.get("source")))
    if is_random and (began_in_format <= 3 or data.get("earlier_rules")):
        found.append(
            "These results are wrong: before bistable 0.4, the random transforms of a Dataset also "
            "reached its validation and test samples. Give the samples without them as data.plain."
        )
    return [f"{fault} {CURE}" for fault in found]


def _class_of(config: dict[str, Any], section: str) -> str:
    """Return the name of the package's class that a section names, or "" for any other."""
    target = str((config.get(section) or {}).get("_target_"))
    return target.rpartition(".")[2] if target.startswith("bistable.") else ""


def _in_settings(config: dict[str, Any], overrides: list[str]) -> Iterator[str]:
    """Earlier defaults stay with a folder, also in the jobs that are added to it today."""
    asked = {override.lstrip("+").partition("=")[0] for override in overrides}
    solver, estimator = _class_of(config, "solver"), _class_of(config, "hypergradient")
    method = solver if solver in ("F2SA", "BOME", "PBGD") else ""
    if solver in ("TSGD", "SSGD", "UD") and estimator == "FiniteDifference":
        method = "finite_difference"
    problem = config["problem"] if _class_of(config, "problem") == "WeightNet" else {}
    if method and problem.get("integral") is False and "problem.integral" not in asked:
        yield (
            f"These results are wrong: {method} followed a wrong gradient on the weight network, "
            "as it does with problem.integral=false, and did before bistable 0.3."
        )
    is_unguarded = (config.get("hypergradient") or {}).get("guarded") is False
    uses_adam = (config.get("inner") or {}).get("optimizer", "sgd") != "sgd"
    if is_unguarded and uses_adam and "hypergradient.guarded" not in asked:
        yield (
            "These results may be wrong: before bistable 0.4, finite_difference under Adam gave "
            "rounding noise if a validation sample had a token that no training sample had."
        )
    if (config.get("model") or {}).get("lenient"):
        yield (
            "These results may be wrong: before bistable 0.4, a pretrained language model ran "
            "without its start and end tokens, and an adapter in model.name without its weights."
        )


def _in_the_code_of_format_2(config: dict[str, Any]) -> Iterator[str]:
    problem, model = _class_of(config, "problem"), config.get("model") or {}
    uses_adam = "adam" in str((config.get("optimizer") or {}).get("_target_")).lower()
    outer_lr = (config.get("outer") or {}).get("lr", 0)
    if problem in ("WeightNet", "WeightDecay") and uses_adam and outer_lr >= 10:
        yield (
            "These results are wrong: before bistable 0.3, this solver stepped Adam at a size "
            f"that was meant for SGD (outer.lr={outer_lr:g})."
        )
    if re.search(r"\btimm\b|SyncBatchNorm|InstanceNorm|BatchNormAct", str(model)):
        yield (
            "These results may be wrong: before bistable 0.3, hypergradients missed the running "
            "statistics of this model's normalization layers."
        )
    may_mix_samples = model.get("batch_norm") or not _class_of(config, "model")
    if problem == "FewShot" and may_mix_samples:
        yield (
            "These results may be wrong: before bistable 0.3, the place of a query gave its class "
            "away to a model that mixes samples, as batch normalization does."
        )
    if config.get("objective") == "auroc":
        yield "Before bistable 0.3, Optuna took the trial with the lowest auroc for the best."
    source = str((config["data"].get("source") or {}).get("_target_"))
    if config.get("clean"):
        yield (
            "These results are wrong: before bistable 0.3, cleaning gave scores that were up to "
            "0.2 too low, and could miss all wrong labels where classes were clear or rows "
            "repeated."
        )
    elif source.startswith("bistable.plugins.files."):
        yield (
            "These results may be wrong: before bistable 0.3, a row that stood twice in your "
            "files could be both trained on and tested on, one extreme value shrank all other "
            "rows, and text without spaces was hardly read."
        )
