"""`tune=[...]`: a sweep of candidates on a seed of their own, and then a sweep of the winners."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from omegaconf import DictConfig, ListConfig, OmegaConf

from bistable.cli.conclusion import conclude
from bistable.cli.config.loader import parsed
from bistable.cli.config.overrides import Overrides, as_dict
from bistable.cli.config.schema import TuningSettings
from bistable.cli.progress import console
from bistable.cli.sweep import plan
from bistable.cli.sweep.grid import GridSweeper
from bistable.cli.sweep.manifest import new_manifest, undone_if_refused
from bistable.core.arguments import explain_validation_errors
from bistable.core.errors import InputError, did_you_mean
from bistable.core.signals import STOP_FILE
from bistable.runs.files import CANDIDATES, TUNING, write_table
from bistable.runs.identity import key_of
from bistable.runs.summary import Description, Summary
from bistable.runs.tuning import Candidate, Tuning

# These decide how a job is measured, and so cannot be chosen by a measurement.
MEASURING = ("seed", "repeats", "swap", "folds", "stability.neighbours", "stability.orders")


@dataclass(frozen=True)
class CandidateRule:
    """The rule that turns a job of the grid into a candidate, which only measures held-out loss.

    Attributes:
        trials: The config's section `tuning`.
        seed: The seed of a job whose overrides set none.
        has_twin: The default of `swap`: whether a job has a twin, or folds in its place.
    """

    trials: TuningSettings
    seed: str
    has_twin: bool

    @classmethod
    def of(cls, root: DictConfig) -> Self:
        """Return the rule that a sweep's config asks for."""
        with explain_validation_errors("tuning"):
            trials = TuningSettings.model_validate(
                OmegaConf.to_container(root.tuning, resolve=True)
            )
        return cls(trials, str(root.seed), root.swap is not False)

    @property
    def fixed(self) -> Overrides:
        """Return the overrides that all candidates have."""
        fixed = {"seed": str(self.trials.seed), "stability.neighbours": "0"}
        fixed["bounds.check"] = "false"
        if self.trials.repeats:
            fixed["repeats"] = str(self.trials.repeats)
        return fixed

    def candidate(self, job: Overrides) -> Overrides:
        """Return the overrides of the candidate that stands for `job`."""
        values = {key_of(key): value for key, value in job.items()}
        own = self.fixed
        if values.get("seed", self.seed) == own["seed"]:
            raise InputError(
                f"seed={own['seed']} is that of the candidates, and the winners need fresh ones. "
                "Change seed or tuning.seed."
            )
        if values.get("swap", str(self.has_twin)).lower() == "false":
            own["swap"] = "null"
        return {key: value for key, value in job.items() if key_of(key) not in own} | own


def tune(
    final: GridSweeper,
    trials: GridSweeper,
    grid: list[Overrides],
    keys: list[str],
    rule: CandidateRule,
) -> None:
    """Choose the values of the `keys` for each setting of the grid's other keys, and run those.

    `trials` runs the candidates, and `final` the winners.
    """
    folder = final.folder
    tried = [rule.candidate(job) for job in grid]
    distinct = plan.distinct(tried)
    jobs = trials.plan(distinct)

    def start_candidates() -> None:
        manifest.write(folder)
        console(stderr=True).print(f"Tuning {', '.join(keys)} with {len(jobs)} candidates.")

    with undone_if_refused(folder), undone_if_refused(trials.folder):
        manifest = new_manifest(folder, jobs[0].described.choices.get("experiment"), final.source)
        manifest.tuning = manifest.tuning or Tuning(keys=keys)
        trials.group = f"{manifest.group}-tuning"
        trials.run(jobs, start_candidates)
    (trials.folder / STOP_FILE).unlink(missing_ok=True)
    varied = [key for key in plan.varying(distinct) if key_of(key) not in keys]
    outcomes = {
        job.name: _outcome(trials, job.name, overrides, keys, varied)
        for job, overrides in reversed(list(zip(jobs, distinct, strict=True)))
    }
    candidates = [outcomes[name] for name in dict.fromkeys(job.name for job in jobs)]
    failures = {f"{CANDIDATES}/{name}": text for name, text in trials.failures.items()}
    if unfinished := [f"{CANDIDATES}/{c.job}" for c in candidates if c.status == "interrupted"]:
        conclude(folder, unfinished, {})
    failures |= choose(candidates)

    won = [each for job, each in zip(jobs, distinct, strict=True) if outcomes[job.name].winner]
    indices = [index for index, job in enumerate(tried) if job in won]
    all_names = final.names(grid)
    winners = final.plan(
        [grid[i] for i in indices],
        names=[all_names[i] for i in indices],
        like=[job.described for job in jobs],
    )
    names = list(dict.fromkeys(job.name for job in winners))
    manifest.jobs = {name: job for name, job in manifest.jobs.items() if name in names}
    manifest.tuning = Tuning(keys=keys, candidates=candidates)
    with undone_if_refused(folder):
        manifest.write(folder)
        write_table(folder / TUNING, manifest.tuning.table())
        if winners:
            console(stderr=True).print("Running the winners on fresh seeds.")
            final.run(winners)
    total = len(candidates) + len(names)
    return conclude(folder, [*names, *failures], failures | final.failures, total=total)


def stored_grid(
    candidates: list[Description], asked: list[Overrides], winners: Iterable[Description]
) -> tuple[list[Overrides], CandidateRule]:
    """Return the grid that these stored candidates stand for, and the rule that made them.

    A candidate has a seed of its own, and may have other repeats and copies than its winner. The
    winners' values of these keys come from the stored `winners`, and from the grid that the
    sweep's command has `asked` for.
    """
    tried = [as_dict(job.overrides) for job in candidates]
    has_twin = not any(job.get("swap") == "null" for job in tried)
    rule = CandidateRule(TuningSettings(**candidates[0].config["tuning"]), "", has_twin)
    replaced = {*rule.fixed, "swap"}
    measuring = [
        {key: value for key, value in job.items() if key_of(key) in replaced}
        for job in [*(as_dict(each.overrides) for each in winners), *asked]
    ]
    grid = [
        {key: value for key, value in job.items() if key_of(key) not in replaced} | values
        for job in tried
        for values in plan.distinct(measuring)
    ]
    return plan.distinct(grid), rule


def tuned_keys(root: DictConfig, grid: list[Overrides]) -> list[str]:
    """Return the keys that `tune` names, each of which must be among those of the grid."""
    asked = root.tune if isinstance(root.tune, ListConfig) else [root.tune]
    keys = list(dict.fromkeys(key_of(str(key)) for key in asked))
    given = {key_of(key) for job in grid for key in job}
    for key in keys:
        if key in MEASURING:
            raise InputError(f"{key} cannot be tuned: it only changes how the loss is measured.")
        if key not in given:
            raise InputError(
                f"tune names {key}, but the sweep has no values for it.{did_you_mean(key, given)} "
                f"Give some, as in {key}=a,b,c."
            )
    return keys


def _outcome(
    trials: GridSweeper, name: str, job: Overrides, keys: list[str], varied: list[str]
) -> Candidate:
    """Return a candidate's status and held-out loss, as its folder records them.

    A candidate that has ended counts, even if it failed in this launch. `keys` are the tuned keys,
    and `varied` the other keys that vary in the grid.
    """
    values = {key_of(key): _parsed_value(text) for key, text in job.items()}
    found = Candidate(
        job=name,
        setting={key: values[key] for key in map(key_of, varied) if key in values},
        values={key: values[key] for key in keys if key in values},
    )
    summary = None
    with suppress(InputError):  # a damaged summary has failed its job, which says so
        summary = Summary.read(trials.folder / name)
    if summary is None or not summary.ended:
        found.status = "failed" if name in trials.failures else "interrupted"
    elif summary.diverged_repeats:  # the mean over its other repeats would flatter it
        found.status = "diverged"
    elif (loss := summary.results.get("heldout_loss")) and loss["mean"] is not None:
        found.heldout_loss, found.heldout_loss_interval = loss["mean"], loss["interval"]
    else:
        found.status = "failed"
        trials.failures[name] = "It has no heldout_loss to be tuned by. Set swap=true or folds=5."
    return found


def _parsed_value(text: str) -> Any:
    """Return the number or string that an override's value stands for, or else its text."""
    value = parsed(f"key={text}").value()
    return value if isinstance(value, int | float | str) else text


def choose(candidates: Sequence[Candidate]) -> dict[str, str]:
    """Mark each setting's winner, and the keys for which it lies on an edge of the grid.

    Return an error message for each setting that has no winner because its candidates diverged.
    """
    settings, lost = defaultdict(list), {}
    for each in candidates:
        settings[each.setting_name].append(each)
    for name, rivals in settings.items():
        if finished_rivals := [each for each in rivals if each.status == "finished"]:
            best = min(finished_rivals, key=lambda each: each.heldout_loss or 0)
            best.winner = True
            best.edges = {key: side for key in best.values if (side := _edge(best, key, rivals))}
        elif any(each.status == "diverged" for each in rivals):
            lost[name or "tune"] = "Every candidate diverged. Add smaller step sizes to the grid."
    return lost


def _edge(best: Candidate, key: str, rivals: Sequence[Candidate]) -> str:
    """Return "lowest" or "highest" if the winner's value of `key` is at that end of the grid.

    Return "" otherwise, and also if the key has only one value or does not change the loss. T = 1,
    and 0 for any other key, cannot be lowered, and so do not count as "lowest".
    """
    value = best.values[key]
    # Compare with the candidates that differ from the winner in this key alone, if there are any.
    line = [each for each in rivals if each.values | {key: value} == best.values]
    if len(line) < 2:
        line = list(rivals)
    values = [each.values.get(key) for each in line]
    tried = [each for each in values if isinstance(each, int | float)]
    flat = all(each.heldout_loss == best.heldout_loss for each in line)
    if flat or isinstance(value, bool | str) or len(set(tried)) < 2:
        return ""
    if value == min(tried):
        lowest_possible = 1 if key == "T" else 0
        return "" if value == lowest_possible else "lowest"
    return "highest" if value == max(tried) else ""
