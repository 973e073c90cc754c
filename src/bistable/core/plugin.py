"""The interface through which an application adds to runs and reports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from bistable.core.arguments import explain_validation_errors

if TYPE_CHECKING:
    import numpy as np
    from pytorch_lightning import Callback

    from bistable.hypergradients.fast_paths import FastPaths
    from bistable.measurements.metrics import Metric
    from bistable.report.section import Section
    from bistable.report.sweep import Sweep
    from bistable.report.verdicts import Question, Verdicts
    from bistable.runs.summary import Summary
    from bistable.training.job import Job


class Plugin:
    """An application of bilevel optimization. Override only what yours needs.

    The methods that take a `config` get a job's whole config, as nested dictionaries. A plugin is
    imported before PyTorch is, so import slow packages inside the methods.

    Args:
        name: The name of its entry point, which is also the key of its section in a config.
    """

    #: The pydantic model that validates the plugin's section of a config, if it has one.
    Settings: ClassVar[type[BaseModel] | None] = None
    #: The files that its callbacks add to a run folder. If one is deleted or cut short, the next
    #: launch loads the last checkpoint and lets the callbacks write it again.
    result_files: ClassVar[tuple[str, ...]] = ()
    #: The dotted names of its models. `load_model` builds these without `trust_code=True`.
    models: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str) -> None:
        self.name = name

    # The config.

    def settings(self, config: Mapping[str, Any]) -> Any:
        """Return the plugin's section as its `Settings`, or None if the config has no section."""
        if self.Settings is None or config.get(self.name) is None:
            return None
        with explain_validation_errors(self.name):
            return self.Settings.model_validate(config[self.name])

    def check_config(self, config: Mapping[str, Any]) -> None:
        """Raise `InputError` if the config's other keys do not go with the plugin's section."""

    def idle_keys(self, config: Mapping[str, Any]) -> dict[str, str]:
        """Return the dotted keys that have no effect in this config, and what to do about each.

        A user who types such a key is told "KEY has no effect", followed by its text.
        """
        return {}

    def uses_all_samples(self, config: Mapping[str, Any]) -> bool:
        """Return True if none of the user's training samples may be set aside to score on."""
        return False

    def data_files(self, source: Mapping[str, Any]) -> Sequence[Path] | None:
        """Return every file that the config's `data.source` reads, or None if that is not known.

        While these files stay the same, a finished run is kept without reading its data again.
        """
        return None

    # Training.

    def callbacks(self, job: Job) -> Sequence[Callback]:
        """Return Lightning callbacks that write results, usually in `on_fit_end`.

        They run in the first process only, and must leave the solver as it is.
        """
        return ()

    # Faster derivatives.

    def faster(self, problem: Any) -> FastPaths | None:
        """Return what the plugin can compute faster than autograd for a problem, or None.

        A solver asks once, after it has prepared the problem. An installed plugin is asked about
        the problems whose class is defined in its package.

        Args:
            problem: A `Problem`, or the `Classification` of a single-level solver. Test its exact
                type, since a subclass may have other losses.
        """
        return None

    # Predicting.

    def encode(
        self, encoding: dict[str, Any], data: Any, folder: Path, allow: str | Sequence[str]
    ) -> tuple[np.ndarray, list[str]] | None:
        """Return the inputs and ids of new data, or None if its readers did not make `encoding`.

        Args:
            encoding: The `Samples.encoding` of the data that the run was trained on.
            data: What the user gave to `predict`.
            folder: The run's folder.
            allow: The doubts about the data that the user overrules.
        """
        return None

    # Reports. Built-in plugins are asked about every sweep, and an installed one if any job of the
    # sweep uses it. So each method must allow for jobs that have nothing of the plugin's.

    #: The figures that `figure=NAME` can choose: for each name, the dotted path of a function from
    #: a `Sweep` to a Matplotlib figure. If it has an argument `x`, it gets the axis of `--x`.
    figures: ClassVar[Mapping[str, str]] = {}

    def metrics(self, sweep: Sweep | None) -> Sequence[Metric]:
        """Return the title, direction and definition of each column that the plugin measures.

        Args:
            sweep: The jobs that are reported, for rows that depend on them. It is None when a
                search asks for a direction before any job has run.
        """
        return ()

    def questions(self, sweep: Sweep) -> Sequence[Question]:
        """Return statistical tests, to be corrected by Holm's method along with the report's own.

        `sections` finds them again in `verdicts.asked_by[self.name]`.
        """
        return ()

    def sections(self, sweep: Sweep, verdicts: Verdicts) -> Sequence[Section]:
        """Return what the terminal, the page and W&B show of the plugin's results.

        Args:
            sweep: The jobs that are reported. A single run is a sweep of one.
            verdicts: The answers to the report's tests, the plugin's `questions` among them.
        """
        return ()

    def extra_figures(self, sweep: Sweep) -> Sequence[str]:
        """Return the names of those `figures` that are drawn beside the one the jobs ask for."""
        return ()

    def report_title(self, sweep: Sweep) -> str | None:
        """Return the page's title, or None to keep the name of the experiment or the folder."""
        return None

    def headline(self, summary: Summary) -> str | None:
        """Return a job's result in a few words for `bistable-report --list`, or None for its loss.

        The list must be quick, so use the summary alone, and import nothing slow.
        """
        return None

    def write_report_files(self, sweep: Sweep, folder: Path) -> Sequence[Path]:
        """Write files about the whole sweep into `folder`, and return their paths.

        This is called with `report=false` too.
        """
        return ()
