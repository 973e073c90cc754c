"""Refuse the keys of `data` that the rest of a job's config would leave without effect."""

from bistable.cli.config import Config, overridden_keys
from bistable.core.errors import InputError
from bistable.data.samples import Population, Role, Samples, Source
from bistable.runs.summary import Description


def refuse_idle_data_keys(config: Config, described: Description, source: Source) -> None:
    """Check what the user has set for their own data. A run of an earlier release goes on."""
    data = config.data
    samples = source.made_of if isinstance(source, Population) else source
    if data.get("earlier_rules") or not isinstance(samples, Samples) or samples.benchmark:
        return
    typed = set(overridden_keys(described.overrides))
    idle: dict[str, str] = {}
    # A sweep over data.noise may well have 0 among its values.
    if not config.split.noise and "data.noise" not in typed | described.own_keys:
        idle["noise_kind"] = "no labels are made wrong unless you set data.noise"
    if config.clean and config.clean.method == "scores":
        idle["holdout"] = "cleaning by scores needs no stand-in for trusted rows"
    if config.clean and samples.roles is not None and Role.TRUSTED not in samples.roles:
        idle["n_val"] = "no rows are trusted"
        if Role.TEST not in samples.roles:
            idle["n_test"] = "no rows are trusted, and there is no data.test"
    if isinstance(source, Population):
        idle["document"] = "this problem draws its tasks from all rows of a class alike"
    for key, reason in idle.items():
        if f"data.{key}" in typed and data.get(key) not in (None, 0, "uniform"):
            raise InputError(f"data.{key} would have no effect: {reason}. Remove it.")
