"""Comparing runs that `bistable.run` began with runs of the command line.

The two record different keys. The command line has its choice of `data` and keys such as `epochs`,
and Python has every argument of a constructor. A key that only one of them records says nothing
about how a run of one differs from a run of the other.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

from bistable.runs.reading import IGNORED, Run

Settings = dict[str, Any]


def aligned(runs: Sequence[Run]) -> Sequence[Run]:
    """Return the runs, as copies with comparable `settings` if they are from both interfaces."""
    if len({run.from_python for run in runs}) < 2:
        return runs
    settings = {run: _comparable(run) for run in runs}
    _spell_targets_alike(list(settings.values()))
    python = [settings[run] for run in runs if run.from_python]
    command = [settings[run] for run in runs if not run.from_python]
    _settle_unshared_keys(python, command)
    _settle_unshared_keys(command, python)
    copies = [copy(run) for run in runs]
    for run, original in zip(copies, runs, strict=True):
        run.settings = settings[original]
    return copies


def _comparable(run: Run) -> Settings:
    """Return the run's settings, with what the two interfaces write differently written alike."""
    settings, summary = dict(run.settings), run.summary
    if settings.get("hypergradient") == "auto" and summary.hypergradient:
        settings["hypergradient"] = summary.hypergradient  # Python records what auto has chosen
    if settings.get("hypergradient") not in (None, IGNORED):
        settings.pop("hypergradient._target_", None)
    # The two list their callbacks under different names.
    callbacks = summary.config["callbacks"].values()
    classes = sorted(str(each.get("_target_")).rpartition(".")[2] for each in callbacks)
    settings["callbacks"] = ", ".join(classes) or "none"
    if pairs := summary.config["data"].get("pairs"):
        settings["data.pairs"] = str([[str(name) for name in pair] for pair in pairs])
    if chosen := summary.config["data"].get("classes"):
        settings["data.classes"] = str([str(name) for name in chosen])
    return settings


def _spell_targets_alike(settings: list[Settings]) -> None:
    """Give each class one path, as `torch.optim.sgd.SGD` is `torch.optim.SGD`."""
    paths: dict[tuple[str, str], str] = {}
    for each in settings:
        for key, path in each.items():
            if key.endswith("._target_") and isinstance(path, str):
                words = path.split(".")
                each[key] = paths.setdefault((words[0], words[-1]), path)


def _settle_unshared_keys(group: list[Settings], others: list[Settings]) -> None:
    """Drop each key that only `group` has. If it varies there, mark it as ignored in `others`."""
    shared = {key for each in others for key in each}
    for key in dict.fromkeys(key for each in group for key in each if key not in shared):
        if len({each.get(key) for each in group}) > 1:
            for each in others:
                each[key] = IGNORED
        else:
            for each in group:
                each.pop(key, None)
