"""Which jobs a sweep has, what their folders are called, and in which order they start."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product, zip_longest

from hydra.core.override_parser.overrides_parser import OverridesParser

from bistable.cli.config.overrides import Overrides, as_list
from bistable.cli.config.schema import Config, checked
from bistable.core.errors import InputError
from bistable.runs.identity import signature
from bistable.runs.summary import Description

# Each key as it is written (`+model.depth`), with its values.
Grid = dict[str, list[str]]


@dataclass
class Job:
    """A job of a sweep: the name of its folder, and its config."""

    name: str
    described: Description
    #: Its `hydra.job.num`.
    number: int = 0

    @cached_property
    def config(self) -> Config:
        return checked(self.described.config)

    @cached_property
    def family(self) -> str:
        """Return a key that is equal for jobs that differ only in K, and continue each other."""
        if self.config.inner.depends_on_length or self.config.outer.depends_on_length:
            return signature(self.described.config)
        return signature(self.described.config, without="K")

    @property
    def cost(self) -> int:
        """Return the rough cost of a step, for ordering jobs and estimating the time left."""
        return (self.config.T + 2) * self.config.repeats * self.config.copies

    @property
    def steps(self) -> int:
        return self.config.K or 1


def parse(parser: OverridesParser, overrides: list[str]) -> Grid:
    """Return the values that each override gives its key, such as 1 and 4 for `T=1,4`."""
    grid = {}
    for override in parser.parse_overrides(overrides):
        key = override.get_key_element()
        if override.is_discrete_sweep():
            grid[key] = list(dict.fromkeys(override.sweep_string_iterator()))
        elif override.is_sweep_override():
            raise InputError(
                f"{override.input_line} has no list of values. Write one, as in 1,2,4."
            )
        else:
            grid[key] = [override.get_value_element_as_str()]
    return grid


def expand(
    params: Grid, cases: list[Grid], given: Grid, groups: set[str], warn: Callable[[str], None]
) -> list[dict[str, str]]:
    """Return the overrides of each job: every combination of `params`, once for each case.

    A key on the command line, `given`, replaces the values of that axis. There are two exceptions.
    A key to which a case gives a single value keeps it, since that value defines the case. And for
    one of the config `groups` that a case lists, the command line selects among the listed options.
    """
    jobs, remarks, left_out = [], [], 0
    for case in cases or [{}]:
        grid = params | case
        kept = []
        for key, values in given.items():
            if key in case and key in groups:
                grid[key] = [value for value in values if value in case[key]]
            elif len(case.get(key, ())) != 1:
                grid[key] = values
            elif case[key] != values:
                kept.append(f"{key}={case[key][0]}")
        own = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        if not own:
            left_out += 1
        elif kept:
            line = " ".join(f"{key}={','.join(values)}" for key, values in case.items())
            remarks.append(f"The case `{line}` keeps its own {' '.join(kept)}.")
        jobs += own
    chosen = " ".join(f"{key}={','.join(given[key])}" for key in given if key in groups)
    if not jobs:
        raise InputError(f"No case of this experiment has {chosen}. Leave that choice out.")
    if left_out:
        remarks.append(f"With {chosen}, {left_out} of the {len(cases)} cases do not run.")
    for remark in remarks:
        warn(remark)
    return distinct(jobs)


def without_other_solvers_keys(
    jobs: list[Overrides], keys: Iterable[str], compose: Callable[[list[str]], Description]
) -> list[Overrides]:
    """Leave each `solver.KEY` among the `keys` out of the jobs whose solver lacks it.

    So `solver=tsgd,baseline solver.kind=uniform,oracle` is three jobs. A key that no solver has
    stays, and is refused later. `compose` returns the job that a list of overrides asks for.
    """
    own = {key for key in keys if key.startswith("solver.")}
    if not own or "solver" not in varying(jobs):
        return jobs
    lacking = {}
    for job in jobs:
        if (solver := job.get("solver")) not in lacking:
            section = compose(as_list(_without(job, own))).config["solver"]
            lacking[solver] = {key for key in own if key.split(".")[1] not in section}
    unknown = set.intersection(*lacking.values())
    return distinct([_without(job, lacking[job.get("solver")] - unknown) for job in jobs])


def _without(job: Overrides, keys: set[str]) -> Overrides:
    return {key: value for key, value in job.items() if key not in keys}


def distinct(jobs: list[Overrides]) -> list[Overrides]:
    """Return each job once, in the order of their first appearance."""
    return list({frozenset(job.items()): job for job in jobs}.values())


def varying(jobs: list[dict[str, str]]) -> list[str]:
    """Return the keys that tell the jobs apart, by their values or by their absence."""
    keys = dict.fromkeys(key for job in jobs for key in job)
    return [key for key in keys if len({job.get(key) for job in jobs}) > 1]


def names(jobs: list[Overrides], keys: Sequence[str] = (), taken: Iterable[str] = ()) -> list[str]:
    """Return a name for each job's folder, made of its values of the `keys`, as in `T=4,K=500`.

    By default, the keys are those that have several values. A name gets a hash if it had to be
    cut or changed, or if it is `taken` already.
    """
    pairs = {pair for job in jobs for pair in job.items()}
    value_counts = Counter(key for key, _ in pairs)
    keys = keys or [key for key, number in value_counts.items() if number > 1]
    found = []
    used = {name.lower() for name in taken}
    for job in jobs:
        full = ",".join(f"{key.lstrip('+')}={job[key]}" for key in job if key in keys) or "job"
        name = re.sub(r"[^\w.=,+-]", "_", full, flags=re.ASCII)[:120]
        if name != full or name.lower() in used:
            name += "-" + hashlib.sha256(repr(job).encode()).hexdigest()[:6]
        found.append(name)
        used.add(name.lower())
    return found


def waves(jobs: list[Job]) -> list[list[Job]]:
    """Split the jobs into waves, which are run one after another.

    Wave n has the n-th shortest job of each family, which continues the job in the wave before.
    Within a wave the most expensive jobs come first, so that the workers finish together.
    """
    families = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.steps):
        families[job.family].append(job)
    unsorted = (filter(None, wave) for wave in zip_longest(*families.values()))
    return [sorted(wave, key=lambda job: -job.cost * job.steps) for wave in unsorted]
