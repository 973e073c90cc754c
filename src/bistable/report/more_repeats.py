"""The command that adds the repeats which a report's inconclusive verdicts need."""

import json
import math
import re
import shlex
from collections.abc import Sequence

from bistable.report.needs import counts
from bistable.report.overfitting import answer_of
from bistable.report.section import Finding, Section
from bistable.report.sweep import Sweep
from bistable.runs.summary import Manifest

# The command is for the largest need up to this multiple of the repeats so far, or else for the
# smallest need.
AFFORDABLE = 4
# The most folders that each get their command.
MOST = 4


def sections(sweep: Sweep, findings: Sequence[Finding], elsewhere: Sequence[int]) -> list[Section]:
    """Return a finding that says how to add repeats, if any verdict needs them.

    Args:
        sweep: The jobs.
        findings: The report's findings. Their numbers may have `repeats_needed`, and
            `pooling_helps` if that is False.
        elsewhere: The repeats that the verdicts in tables need. Only the page and W&B have those.
    """
    told = [count for each in findings for count in each.numbers.get("repeats_needed", ())]
    told += counts(gain.need for run in sweep.runs if (gain := answer_of(run).gain))
    if not (needed := told or elsewhere):
        return []
    most = AFFORDABLE * max(run.repeats for run in sweep.runs)
    wanted = max((count for count in needed if count <= most), default=min(needed))
    pools = all(each.numbers.get("pooling_helps", True) for each in findings)
    # The page and W&B go to other people, and so do not tell where the folders lie.
    shared = _finding(sweep, wanted, pools, with_paths=False)
    if not told:
        note = f"{shared.text} `{shared.detail}`" if shared.detail else shared.text
        note = f"Some tests in the tables below are inconclusive. {note}"
        return [Section("More repeats", notes=[note], shown_in=["page"])]
    return [
        Section(findings=[_finding(sweep, wanted, pools, with_paths=True)], shown_in=["terminal"]),
        Section(findings=[shared], shown_in=["page", "wandb"]),
    ]


def _finding(sweep: Sweep, wanted: int, pools: bool, with_paths: bool) -> Finding:
    """Tell how to get `wanted` repeats: by further seeds if `pools`, and else in new jobs."""
    jobs = [job for run in sweep.every for job in run.jobs]
    parents = {path: Manifest.read(path) for path in dict.fromkeys(job.path.parent for job in jobs)}
    grids = [path for path, manifest in parents.items() if manifest and manifest.jobs]
    are_single = not any(parents.values()) and not any(job.from_python for job in jobs)

    folders, resumed = [], []
    if len(grids) == len(parents):
        added = [f"repeats={wanted}"]
        if pools:
            added, wanted = _further_seeds(sweep, wanted)
        folders, resumed = (
            grids,
            [[str(folder) if with_paths else "DIR", *added] for folder in grids],
        )
    elif are_single:
        folders = [job.path for job in jobs]
        for folder in folders:
            name = str(folder if folder.name else folder.absolute()) if with_paths else "DIR"
            new = _for_hydra(f"{name}-{wanted}-repeats")
            resumed.append([name, f"repeats={wanted}", f"hydra.run.dir={new}"])

    commands = list(dict.fromkeys(shlex.join(["bistable", "--resume", *each]) for each in resumed))
    numbers = {"repeats": wanted, "commands": commands}
    if not 0 < len(folders) <= MOST:
        text = f"To get {wanted} repeats, run the jobs again in a new folder with repeats={wanted}."
        return Finding("more_repeats", text, numbers=numbers | {"commands": []})
    text = f"To get {wanted} repeats, run this"
    if not with_paths:
        text += f", where DIR is {'each' if len(folders) > 1 else 'the'} folder with the results"
    text += ", and then report them together again:" if len(folders) > 1 else ":"
    return Finding("more_repeats", text, " && ".join(commands), "command", numbers)


def _further_seeds(sweep: Sweep, wanted: int) -> tuple[list[str], int]:
    """Return the overrides that add enough seeds to a sweep, and the repeats that it then has."""
    configs = [job.summary.config for run in sweep.every for job in run.jobs]
    seeds = {config["seed"] for config in configs if isinstance(config["seed"], int)}
    per_seed = min(config["repeats"] for config in configs)
    further = max(math.ceil(wanted / per_seed) - len(seeds), 1)
    first = max(seeds) + 1
    values = f"range({first},{first + further})" if further > 1 else first
    return [f"seed={values}", "pool=seed"], (len(seeds) + further) * per_seed


def _for_hydra(path: str) -> str:
    """Return a path as the value of an override, in quotes unless Hydra takes it as it is."""
    return (
        path if re.fullmatch(r"[\w./-]+", path, re.ASCII) else json.dumps(path, ensure_ascii=False)
    )
