"""Which solver is best, which of its leads are real, and what else sets the solvers apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bistable.report import names, stops
from bistable.report.comparisons import Comparison, lines, one_task, where
from bistable.report.needs import Need, counts, would_decide
from bistable.report.overfitting import has_folds
from bistable.report.section import Finding
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import Verdicts
from bistable.runs.reading import IGNORED, Run
from bistable.statistics.intervals import Estimate

# More settings than this are counted, and not told one by one. Likewise a key's values.
MOST = 4
#: Keys that conf/problem and conf/pair set for each solver, so that they can differ unasked.
SIZES = (
    *(f"{level}.{key}" for key in ("lr", "batch_size", "schedule") for level in ("inner", "outer")),
    "optimizer",
)


@dataclass
class Race:
    """The solvers at one setting of the other keys, ranked by their loss on new data.

    Attributes:
        at: That setting, as in "T = 4".
        loss: The metric that ranks them.
        ranked: The jobs that have finished with all their repeats, the best first.
    """

    sweep: Sweep
    verdicts: Verdicts
    at: str
    jobs: list[Run]

    def __post_init__(self) -> None:
        self.loss = stops.unseen(self.sweep)
        complete = (run for run in self.jobs if run.status == "finished" and not run.diverged)
        known = [run for run in complete if self.loss in run.results]
        self.ranked = sorted(known, key=lambda run: run.results[self.loss].mean)

    @cached_property
    def leads(self) -> dict[Run, Comparison]:
        """The comparison of the best job with each other ranked one."""
        best, *others = self.ranked
        by_jobs = {frozenset(c.jobs): c for c in self.verdicts.comparisons if c.key == "solver"}
        return {run: by_jobs[frozenset((best, run))] for run in others}

    def lead(self, run: Run) -> Estimate:
        """Return the paired difference in loss between `run` and the best job, in either sign."""
        return self.leads[run].differences[self.loss]

    def is_real(self, run: Run) -> bool:
        """Return whether the paired test finds the best job ahead of `run`.

        Where the two share only some repeats, those may tell another story than the means.
        """
        return self.verdicts.of(self.lead(run)) == (
            "higher" if self.leads[run].run is run else "lower"
        )

    def needs(self) -> list[Need]:
        """Return what it would take to decide each lead that is inconclusive."""
        return self.verdicts.needs(map(self.lead, self.leads))

    def finding(self) -> Finding:
        """Tell which solver is best, and over which others its lead is real."""

        def name(run: Run) -> str:
            return _solver(self.sweep, run)

        best, details = self.ranked[0], []
        text = f"{name(best)} has the lowest {self.sweep.title(self.loss)}"
        if self.at:
            text += f" at {self.at}"
        if has_folds(best):
            text += " at the last step"
        real = [run for run in self.leads if self.is_real(run)]
        unclear = [run for run in self.leads if run not in real]
        sizes = {run: str(self.lead(run)).lstrip("-–") for run in self.leads}
        if real:
            behind = [f"{name(run)} (by {sizes[run]})" for run in real]
            details.append(f"It is clearly ahead of {names.joined(behind)}.")
        if unclear:
            close = [names.noted(name(run), sizes[run] and f"by {sizes[run]}") for run in unclear]
            details.append(f"That it is ahead of {names.joined(close)} may be chance.")
            details.append(would_decide(self.needs()))
        trained_on_val, remark = _trained_on_val(self.sweep, self.ranked)
        details.append(remark)
        if unranked := {name(run): state(run) for run in self.jobs if run not in self.ranked}:
            reasons = [names.noted(solver, reason) for solver, reason in unranked.items()]
            details.append(f"Not ranked: {names.joined(reasons)}.")
        if remarks := [remark for each in self.leads.values() for remark in each.remarks()]:
            details.append(f"Note: {names.listed(list(dict.fromkeys(remarks)))}.")
        if self.loss == "val_loss" and not best.summary.single_level:
            details.append(
                "x was fitted to the validation samples, so their loss flatters some solvers more "
                "than others. For a fair ranking, set folds=5."
            )
        numbers = {
            "best": name(best),
            self.loss: best.results[self.loss],
            "real_leads": {name(run): self._size_of_lead(run) for run in real},
            "unclear_leads": {name(run): self._size_of_lead(run) for run in unclear},
            "unranked": unranked,
            "trained_on_val": trained_on_val,
            "repeats_needed": counts(self.needs()),
        }
        text = f"{names.capitalised(text)}, {best.results[self.loss]}."
        return Finding("ranking", text, " ".join(filter(None, details)), numbers=numbers)

    def _size_of_lead(self, run: Run) -> Estimate:
        return replace(self.lead(run), mean=abs(self.lead(run).mean))


def _solver(sweep: Sweep, run: Run) -> str:
    return sweep.name(["solver"], [run.settings.get("solver")])


def _trained_on_val(sweep: Sweep, ranked: Sequence[Run]) -> tuple[list[str], str]:
    """Return the solvers whose model trains on the validation samples, and a sentence on them.

    Both are empty if all solvers are alike in this.
    """
    solvers = list(dict.fromkeys(_solver(sweep, run) for run in ranked if run.summary.y_meets_val))
    if not solvers or all(run.summary.y_meets_val for run in ranked):
        return [], ""
    verb = "trains its model" if len(solvers) == 1 else "train their models"
    text = f"Unlike the others, {names.joined(solvers)} {verb} on the validation samples directly"
    if ranked[0].summary.y_meets_val:
        text += ", which may explain the lead"
    return solvers, f"{text}."


def races(sweep: Sweep, verdicts: Verdicts) -> list[Race]:
    """Return a race for each setting at which at least two solvers can be ranked."""
    if "solver" not in sweep.keys:
        return []
    candidates = [
        Race(sweep, verdicts, where(sweep, keys, jobs), jobs)
        for keys, jobs in lines(sweep, "solver")
    ]
    return [race for race in candidates if len(race.ranked) > 1 and one_task(race.ranked)]


def findings(sweep: Sweep, verdicts: Verdicts) -> Iterator[Finding]:
    """Tell the best solver at each setting, or count the wins if the settings are many."""
    if not (all_races := races(sweep, verdicts)):
        return
    if len(all_races) > MOST and len({run.summary.config["K"] for run in sweep.runs}) > 1:
        lengths = [max(run.settings["K"] for run in race.ranked) for race in all_races]
        longest = [race for race, K in zip(all_races, lengths, strict=True) if max(lengths) == K]
        all_races = longest if len(longest) <= MOST else all_races  # the longest jobs tell most
    if len(all_races) <= MOST:
        yield from (race.finding() for race in all_races)
    else:
        yield _counted(sweep, all_races)
    yield from _unlike(sweep, all_races)


def _counted(sweep: Sweep, all_races: Sequence[Race]) -> Finding:
    """Tell how often each solver is best, and how often its lead over all others is real."""
    wins, real = Counter[str](), Counter[str]()
    for race in all_races:
        name = _solver(sweep, race.ranked[0])
        wins[name] += 1
        real[name] += all(map(race.is_real, race.leads))
    (first, most), *rest = wins.most_common()
    loss = sweep.title(all_races[0].loss)
    tally = [f"{first} has the lowest {loss} at {most}"]
    tally += [f"{name} at {count}" for name, count in rest]
    needs = [need for race in all_races for need in race.needs()]
    details = [
        f"{names.capitalised(name)} is clearly ahead of all others at {real[name]} of its {count}."
        for name, count in wins.most_common()
        if real[name]
    ]
    if needs:
        leads = sum(len(race.leads) for race in all_races)
        details.append(
            f"Of the winners' {leads} leads over another solver, {len(needs)} may be chance."
        )
        details.append(would_decide(needs))
    # The most frequent winner comes first, since the remark is about its lead.
    jobs = (run for race in all_races for run in race.ranked)
    ranked = sorted(jobs, key=lambda run: -wins[_solver(sweep, run)])
    trained_on_val, remark = _trained_on_val(sweep, ranked)
    return Finding(
        "ranking_count",
        f"Of {len(all_races)} settings, {names.joined(tally)}.",
        " ".join(filter(None, [*details, remark])),
        numbers={
            "wins": dict(wins),
            "real_wins": dict(real),
            "trained_on_val": trained_on_val,
            "repeats_needed": counts(needs),
        },
    )


def _unlike(sweep: Sweep, all_races: Sequence[Race]) -> Iterator[Finding]:
    """Warn when the ranked solvers also differ in step size, batch size or optimizer.

    The values that it states are those of the last race in which the key differs.
    """
    details = {}
    for key in (key for key in SIZES if key not in sweep.tuned):
        for race in all_races:
            having = defaultdict(list)
            for run in race.ranked:
                if (value := run.settings.get(key, IGNORED)) != IGNORED:
                    having["null" if value is None else value].append(_solver(sweep, run))
            if len(having) > 1:
                values = [
                    f"{value} for {names.joined(solvers)}" for value, solvers in having.items()
                ]
                details[key] = f"{key} is {names.listed(values, MOST)}."
    if details:
        text = f"The solvers also differ in {names.joined(list(details))}."
        cure = "For a fair comparison, set these alike for all, or let tune=[...] choose them."
        detail = " ".join([*details.values(), cure])
        yield Finding("unlike_solvers", text, detail, numbers={"keys": list(details)})
