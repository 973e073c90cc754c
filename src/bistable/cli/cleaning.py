"""Building the label-cleaning callback from the config's section `clean`."""

from bistable.cli.config.schema import Cleaning
from bistable.cli.job.build import Builder
from bistable.plugins.cleaning.callback import Clean
from bistable.plugins.cleaning.recipe import cleaner
from bistable.training.callbacks.recorder import Recorder


def cleaning(settings: Cleaning, builder: Builder, recorder: Recorder) -> Clean:
    """Return the callback that looks for wrong labels, as `settings` ask."""
    label_cleaner = cleaner(dict(settings), builder.solver, lambda: recorder.solver)
    return Clean(recorder, label_cleaner, set_threads=builder.config.threads is not None)
