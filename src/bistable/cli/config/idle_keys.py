"""Refusing config keys that would have no effect.

Some keys do nothing unless another key has a certain value. Such a key is refused if it is typed on
the command line and none of the jobs would use it.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from bistable.core.errors import InputError
from bistable.core.registry import plugins
from bistable.runs.identity import flatten, key_of
from bistable.runs.summary import Description


class Condition(NamedTuple):
    """The condition under which a key has an effect.

    Attributes:
        holds: Takes a flat config with dotted keys, and returns whether the key has an effect.
        cure: The rest of the error message, after the words "KEY has no effect".
    """

    holds: Callable[[dict[str, Any]], Any]
    cure: str


def _never(config: dict[str, Any]) -> bool:
    return False


def _with_step_schedule(level: str) -> Condition:
    return Condition(
        lambda c: c.get(f"{level}.schedule") == "step",
        f" without {level}.schedule=step. Add that, or leave it out.",
    )


_STEPPED_BY_OPTIMIZER = Condition(
    _never, ", since the `optimizer` takes the outer steps. Use optimizer=adam and its own keys."
)
_TUNES = Condition(lambda c: c["tune"], " without tune. Name the keys to choose, as in tune=[T].")
_ADAM_INSIDE = Condition(
    lambda c: c["inner.optimizer"] != "sgd",
    " without inner.optimizer=adam. On one level, use optimizer=adam and its own keys.",
)
_OWN_STEP_SIZES = Condition(
    lambda c: not c.get("solver.rate"),
    " with solver.rate, which takes its theorem's step sizes. Leave out one of the two.",
)
CONDITIONS = {
    "epochs": Condition(
        lambda c: c["K"] is None and not c["budget"],
        " while K or budget sets the length of the run. Leave out K, and leave out any budget.",
    ),
    "budget": Condition(lambda c: c["K"] is None, " while K sets the length. Add K=null."),
    "eval_every": Condition(lambda c: not c["eval_epochs"], " with eval_epochs. Leave out one."),
    "tuning.seed": _TUNES,
    "tuning.repeats": _TUNES,
    "objective": Condition(
        lambda c: not c["tune"], " on tune, which always chooses by heldout_loss. Leave it out."
    ),
    "inner.betas": _ADAM_INSIDE,
    "inner.eps": _ADAM_INSIDE,
    "inner.lr": _OWN_STEP_SIZES,
    "inner.schedule": _OWN_STEP_SIZES,
    "inner.warmup": _OWN_STEP_SIZES,
    "inner.milestones": _with_step_schedule("inner"),
    "inner.gamma": _with_step_schedule("inner"),
    "outer.milestones": _with_step_schedule("outer"),
    "outer.gamma": _with_step_schedule("outer"),
    "outer.betas": _STEPPED_BY_OPTIMIZER,
    "outer.eps": _STEPPED_BY_OPTIMIZER,
    "optimizer.lr": Condition(_never, ". Set outer.lr, or on one level inner.lr."),
    "optimizer.weight_decay": Condition(
        _never, ". Set outer.weight_decay, or on one level inner.weight_decay."
    ),
    "data.thin_after_split": Condition(
        lambda c: c["data.imbalance"] != 1, " without a long tail. Set data.imbalance above 1."
    ),
    "data.noise_kind": Condition(
        lambda c: c["data.noise"], " without wrong labels to plant. Set data.noise above 0."
    ),
}
# A key that is set to one of these values is not meant to have an effect, so it is never refused.
OFF = ("null", "false")


def refuse_idle_keys(overrides: Iterable[str], jobs: Iterable[Description]) -> None:
    """Raise `InputError` for an override that none of the jobs would make use of."""
    switched_on = [each for each in overrides if each.partition("=")[2].lower() not in OFF]
    suspects = [key_of(each) for each in switched_on if not each.startswith("~")]
    cures: dict[str, str] = {}
    for job in jobs:
        cures = _idle_in(job.config, suspects)
        suspects = list(cures)
        if not suspects:
            return
    for key, cure in cures.items():
        raise InputError(f"{key} has no effect{cure}")


def _idle_in(config: dict[str, Any], keys: list[str]) -> dict[str, str]:
    """Return those of the `keys` that have no effect in this config, each with its cure."""
    flat = flatten(config)
    conditions = {key: CONDITIONS[key] for key in keys if key in CONDITIONS}
    idle = {key: each.cure for key, each in conditions.items() if not each.holds(flat)}
    for plugin in plugins(config):
        idle |= plugin.idle_keys(config)
    return {key: idle[key] for key in keys if key in idle}
