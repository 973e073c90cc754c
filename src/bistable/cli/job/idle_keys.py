"""Refusing config keys that would have no effect, where only the job's data or problem can tell.

`cli/config/idle_keys.py` has the keys for which the config alone tells.
"""

from bistable.cli.config.schema import Config
from bistable.cli.config.targets import factory
from bistable.core.arguments import parameter_names
from bistable.core.errors import InputError
from bistable.data.samples import Population, Role, Samples, Source
from bistable.runs.identity import key_of


def refuse_unused_model(config: Config, overrides: list[str]) -> None:
    """Raise `InputError` if the command sets the model, and the problem would never build it."""
    problem = factory(config.problem, "problem").func
    if not config.model or "model" in parameter_names(problem):
        return
    for key in map(key_of, overrides):
        if key.partition(".")[0] == "model":
            raise InputError(
                f"{key} would have no effect, since the problem {problem.__name__} takes no "
                "`model`. Leave it out, or choose a problem that does, such as problem=reweighting."
            )


def refuse_idle_data_keys(config: Config, overrides: list[str], source: Source) -> None:
    """Raise `InputError` if the command sets a key of the user's data that the job ignores."""
    samples = source.made_of if isinstance(source, Population) else source
    if not isinstance(samples, Samples) or samples.benchmark:
        return
    idle: dict[str, str] = {}
    if samples.nothing_trusted:
        idle["n_val"] = "no rows are trusted"
        if samples.roles is not None and Role.TEST not in samples.roles:
            idle["n_test"] = "no rows are trusted, and there is no data.test"
    if isinstance(source, Population):
        idle["document"] = "this problem draws its tasks from all rows of a class alike"
    typed = set(map(key_of, overrides))
    for key, reason in idle.items():
        if f"data.{key}" in typed and config.data.get(key):
            raise InputError(f"data.{key} would have no effect: {reason}. Remove it.")
