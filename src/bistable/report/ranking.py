"""Which solver is best, which of its leads are real, and what else sets the solvers apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bistable.report import names, stops
from bistable.report.comparisons import Comparison, lines, one_task, where
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import Verdicts
from bistable.runs.overfitting import has_folds
from bistable.runs.reading import IGNORED, Run
from bistable.statistics.intervals import Estimate

# More settings than this are counted, and not told one by one. Likewise a key's values.
MOST = 4
#: What a problem or a pair gives each solver, so that it can differ though nobody has asked for it.
SIZES = (
    *(f"{level}.{key}" for key in ("lr", "batch_size", "schedule") for level in ("inner", "outer")),
    "optimizer",
)


@dataclass
class Race:
    """The solvers at one setting of the other keys. A job is ranked if no repeat is missing."""

    sweep: Sweep
    verdicts: Verdicts
    at: str
    jobs: list[Run]

    def __post_init__(self) -> None:
        self.loss = stops.unseen(self.sweep)
        sound = (run for run in self.jobs if run.status == "finished" and not run.diverged)
        known = [run for run in sound if self.loss in run.results]
        self.ranked = sorted(known, key=lambda run: run.results[self.loss].mean)

    @cached_property
    def leads(self) -> dict[Run, Comparison]:
        """Of the best over each other one."""
        best, *others = self.ranked
        found = {frozenset(c.jobs): c for c in self.verdicts.comparisons if c.key == "solver"}
        return {run: found[frozenset((best, run))] for run in others}

    def lead(self, run: Run) -> Estimate:
        return self.leads[run].differences[self.loss]

    def is_real(self, run: Run) -> bool:
        """Where the two share only some repeats, those may tell another story than the means."""
        return self.verdicts.of(self.lead(run)) == (
            "higher" if self.leads[run].run is run else "lower"
        )

    def told(self) -> tuple[str, str]:
        best, name = self.ranked[0], lambda run: _solver(self.sweep, run)
        at = f" at {self.at}" * bool(self.at) + " at the last step" * has_folds(best)
        text = f"{name(best)} has the lowest {self.sweep.title(self.loss)}{at}"
        details = []
        for real, words in (True, "is real"), (False, "cannot be told from the noise"):
            if behind := [run for run in self.leads if self.is_real(run) == real]:
                leads = [names.noted(name(r), str(self.lead(r)).lstrip("-–")) for r in behind]
                details.append(f"Its lead {words} over {names.joined(leads)}.")
        if out := [names.noted(name(r), state(r)) for r in self.jobs if r not in self.ranked]:
            details.append(f"Not ranked: {names.joined(out)}.")
        if remarks := [text for each in self.leads.values() for text in each.remarks()]:
            details.append(f"Note: {names.listed(list(dict.fromkeys(remarks)))}.")
        if self.loss == "val_loss" and not best.summary.single_level:
            details.append("x was fitted to it, so it flatters some solvers more. Set folds=5.")
        return f"{names.capitalised(text)}, {best.results[self.loss]}.", " ".join(details)


def _solver(sweep: Sweep, run: Run) -> str:
    return sweep.name(["solver"], [run.settings.get("solver")])


def races(sweep: Sweep, verdicts: Verdicts) -> list[Race]:
    if "solver" not in sweep.keys:
        return []
    found = [
        Race(sweep, verdicts, where(sweep, keys, jobs), jobs)
        for keys, jobs in lines(sweep, "solver")
    ]
    return [race for race in found if len(race.ranked) > 1 and one_task(race.ranked)]


def sentences(sweep: Sweep, verdicts: Verdicts) -> Iterator[tuple[str, str]]:
    """Each with its details."""
    if not (found := races(sweep, verdicts)):
        return
    if len(found) > MOST and len({run.summary.config["K"] for run in sweep.runs}) > 1:
        lengths = [max(run.settings["K"] for run in race.ranked) for race in found]
        longest = [race for race, K in zip(found, lengths, strict=True) if max(lengths) == K]
        found = longest if len(longest) <= MOST else found  # the longest jobs tell most
    yield from map(Race.told, found) if len(found) <= MOST else [_counted(sweep, found)]
    yield from _unlike(sweep, found)


def _counted(sweep: Sweep, found: Sequence[Race]) -> tuple[str, str]:
    wins, real = Counter[str](), Counter[str]()
    for race in found:
        name = _solver(sweep, race.ranked[0])
        wins[name] += 1
        real[name] += all(map(race.is_real, race.leads))
    (first, most), *rest = wins.most_common()
    others = "".join(f", {name} at {count}" for name, count in rest)
    text = f"{first} has the lowest {sweep.title(found[0].loss)} at {most} of {len(found)} settings"
    clear = names.joined([f"at {real[name]} for {name}" for name, _ in wins.most_common()])
    return f"{names.capitalised(text)}{others}.", f"The lead over all others is real {clear}."


def _unlike(sweep: Sweep, found: Sequence[Race]) -> Iterator[tuple[str, str]]:
    """As in the last race in which a key differs."""
    details = {}
    for key in (key for key in SIZES if key not in sweep.tuned):
        for race in found:
            having = defaultdict(list)
            for run in race.ranked:
                if (value := run.settings.get(key, IGNORED)) != IGNORED:
                    having["null" if value is None else value].append(_solver(sweep, run))
            if len(having) > 1:
                values = [f"{value} for {names.joined(own)}" for value, own in having.items()]
                details[key] = f"{key} is {names.listed(values, MOST)}."
    if details:
        text = f"The solvers also differ in {names.joined(list(details))}."
        cure = "Set these for all alike, or let tune=[...] choose them."
        yield text, " ".join([*details.values(), cure])
