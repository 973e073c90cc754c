"""A model that is asked for, with a problem that takes none."""

from bistable.cli.config import Config
from bistable.cli.overrides import key_of
from bistable.cli.targets import factory
from bistable.core.arguments import accepted
from bistable.core.errors import InputError
from bistable.runs.summary import Description


def refuse_unused_model(config: Config, described: Description) -> None:
    """Raise `InputError` if the command sets the model, and the problem would never build it."""
    problem = factory(config.problem, "problem").func
    if not config.model or "model" in accepted(problem):
        return
    for key in map(key_of, described.overrides):
        if key.partition(".")[0] == "model":
            raise InputError(
                f"{key} would have no effect, since the problem {problem.__name__} takes no "
                "`model`. Leave it out, or choose a problem that does, such as problem=reweighting."
            )
