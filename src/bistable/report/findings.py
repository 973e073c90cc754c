"""What a sweep shows, in the few sentences with which the page opens and the terminal ends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bistable.report import names, overfitting_text, ranking, stops, winners
from bistable.report.comparisons import Comparison, one_task
from bistable.report.overfitting import has_folds, least_at
from bistable.report.section import Finding
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import CLAIMS, MARGIN, OPEN, Question, Verdicts, about_the_gap
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

# More findings of one kind than this are counted, and not told one by one.
MOST = 4


def findings(sweep: Sweep, verdicts: Verdicts) -> list[Finding]:
    """Return the report's own findings, the most important first. Plugins add theirs."""
    return [
        *winners.findings(sweep),
        *ranking.findings(sweep, verdicts),
        *_overfitting(sweep),
        *_claims(verdicts),
        *_K_times_T(verdicts),
        *_contrasts(sweep, verdicts),
        *_further_keys(sweep),
        *_unpooled_seeds(sweep),
    ]


def _overfitting(sweep: Sweep) -> Iterator[Finding]:
    """Tell the answer of the only job, or of the one with the least held-out loss at `best_k`."""
    folded = stops.with_folds(sweep)
    runs = folded.finished().runs or folded.runs
    if not runs:
        if len(sweep.runs) == 1:  # a control answers the third part without folds
            yield from overfitting_text.findings(sweep.runs[0])
        return
    if not one_task(runs):
        return
    run = min(runs, key=lambda run: stops.kept(run).mean)
    if len(sweep.runs) > 1:
        which = "The lowest held-out loss" if len(runs) > 1 else "The held-out loss by folds"
        job, loss = names.noted(sweep.name_of(run) or run.name, state(run)), stops.kept(run)
        text = f"{which} is {loss}, at {job}. In that job:"
        yield Finding("best_by_folds", text, numbers={"job": job, "heldout_loss": loss})
    yield from overfitting_text.findings(run)
    scores = {name: stops.kept(run, name) for name in stops.SCORES if name in run.courses}
    best_k = least_at(run)
    yield Finding(
        "kept_variables",
        f"The run keeps each repeat's variables at its best_k, which is {stops.span(best_k)}.",
        _there(sweep, scores),
        numbers={"best_k": best_k, **scores},
    )


def _there(sweep: Sweep, values: dict[str, Estimate]) -> str:
    """Return a sentence that gives these metrics' values at a job or step that was just named."""
    parts = [f"{sweep.title(name)} is {value}" for name, value in values.items()]
    return f"There the {', and the '.join(parts)}."


def _further_keys(sweep: Sweep) -> Iterator[Finding]:
    """Name the keys that differ, but have no column in the table of results."""
    if keys := [key for key in sweep.further_keys if key not in sweep.table_keys]:
        text = f"With their choices, the jobs also differ in {names.joined(keys)}."
        detail = "results.csv has each job's values."
        yield Finding("further_keys", text, detail, numbers={"keys": keys})


def _unpooled_seeds(sweep: Sweep) -> Iterator[Finding]:
    if "seed" in sweep.keys and all(type(run) is Run for run in sweep.runs):
        cure = "pool=seed, or bistable-report --pool seed, counts them as repeats of one job."
        yield Finding("unpooled_seeds", "Each seed is shown on its own.", cure)


def outcomes(sweep: Sweep) -> list[Finding]:
    """Return the `outcome`, unless the `findings` have ranked the jobs by their folds."""
    folded = stops.with_folds(sweep).runs
    return [] if folded and one_task(folded) else [outcome(sweep)]


def outcome(sweep: Sweep) -> Finding:
    """Tell the results of the only job, or of the best one by other data than the test set."""
    runs = sweep.finished().runs or sweep.runs
    loss = stops.chosen_by(sweep) if len(runs) > 1 else stops.unseen(sweep)
    measured = [run for run in runs if loss in run.results]
    if not measured:
        return Finding("no_results", "No job has results to show.")
    if not one_task(measured):
        text = "The jobs differ in their problem or data, so their losses are not ranked."
        return Finding("not_ranked", text)
    run = min(measured, key=lambda run: run.results[loss].mean)
    others = {n: run.results[n] for n in _main_metrics(sweep) if n in run.results and n != loss}
    details = [_there(sweep, others)] if others else []
    if loss == "val_loss" and not run.summary.single_level:
        cause = "x was fitted to the validation loss, so it understates the loss on new data."
        details.append(f"{cause} Set folds=5.")
    subject = "The lowest" if len(measured) > 1 else "The"
    where = f"at {sweep.name_of(run)}" if sweep.keys else f"after {run.k} steps"
    return Finding(
        "outcome",
        f"{subject} {sweep.title(loss)} is {run.results[loss]}, {names.noted(where, state(run))}.",
        " ".join(details),
        numbers={"job": sweep.name_of(run), "chosen_by": loss, loss: run.results[loss], **others},
    )


def _main_metrics(sweep: Sweep) -> list[str]:
    """Return the metrics whose values the findings state. The noisy `gap` is not among them."""
    metrics = [stops.unseen(sweep), "train_val_gap"]
    if (gap := stops.gap(sweep)) != "gap":
        metrics.append(gap)
    return metrics + sweep.added_metrics()[:MOST]


def _claims(verdicts: Verdicts) -> Iterator[Finding]:
    """Tell whether the gap changes with K, T and m₁ as the paper claims."""
    for claim in dict.fromkeys(each.cells["claim"] for each in verdicts.headlines):
        questions = [each for each in verdicts.headlines if each.cells["claim"] == claim]
        if len(questions) > MOST:
            yield _counted("claim", claim, list(map(verdicts.of, questions)), "settings")
        else:
            yield from (_claim(claim, each, verdicts.of(each)) for each in questions)


def _claim(claim: str, question: Question, verdict: str) -> Finding:
    change, span = question.estimate, question.cells["from"]
    return Finding(
        "claim",
        f"{verdict.capitalize()}: “{claim}.”",
        f"The gap by twins changes by {change} from {span}{_doubt(change, verdict)}.",
        verdict,
        {"claim": claim, "change": change},
    )


def _K_times_T(verdicts: Verdicts) -> Iterator[Finding]:
    """Tell whether the gap depends on K and T only through their product."""
    positive = (each.estimate for each in verdicts.matches if each.estimate.mean > 0)
    if ratios := sorted(positive, key=lambda ratio: ratio.mean):
        claim = f"To within {MARGIN:.0%}, the gap depends on K and T only through K·T"
        answers = list(map(verdicts.of, verdicts.matches))
        finding = _counted("K_times_T", claim, answers, "pairs of T")
        span = " to ".join(dict.fromkeys(map(str, (ratios[0], ratios[-1]))))
        detail = f"At equal K·T, the larger T has {span} times the gap. {finding.detail}"
        yield replace(finding, detail=detail, numbers={**finding.numbers, "ratios": ratios})


def _counted(kind: str, claim: str, answers: list[str], cases: str) -> Finding:
    """Sum up the verdicts on one claim at several settings, which the text calls `cases`."""
    counts = Counter(answers)
    decided = counts.keys() - {OPEN}
    if not decided:
        verdict = OPEN
    elif len(decided) > 1:
        verdict = "mixed"
    else:
        [verdict] = decided
        if OPEN in counts:
            verdict = f"partly {verdict}"
    detail = ", ".join(f"{name} at {count}" for name, count in counts.most_common())
    return Finding(
        kind,
        f"{verdict.capitalize()}: “{claim}.”",
        f"{detail.capitalize()} of {len(answers)} {cases}.",
        verdict,
        {"claim": claim, "counts": dict(counts)},
    )


def _doubt(change: Estimate, verdict: str) -> str:
    """Return the end of a sentence that says why a change decides nothing, if it does not."""
    if verdict != OPEN:
        return ""
    if not change.has_interval:
        return ", in one repeat" if change.n == 1 else f", in each of {change.n} repeats"
    if change.lacks:
        return f", which leaves out the noise of the {change.lacks}"
    return ", maybe by chance among so many tests" if change.excludes_zero else ", within the noise"


def _contrasts(sweep: Sweep, verdicts: Verdicts) -> list[Finding]:
    """Compare the pairs of jobs that differ in a key that no claim is about, if they are few."""
    claimed = CLAIMS if any(map(about_the_gap, sweep.runs)) else ()
    pairs = [c for c in verdicts.comparisons if c.key not in claimed and one_task(c.jobs)]
    if len(pairs) > MOST:  # the ranking has told of the solvers
        pairs = [each for each in pairs if each.key != "solver"]
    if len(pairs) > MOST:  # of jobs that differ in K too, the longest ones tell most
        longest = max(each.run.settings["K"] for each in pairs)
        pairs = [each for each in pairs if each.run.settings["K"] == longest]
    if len(pairs) > MOST:
        return []
    return [_contrast(sweep, verdicts, each) for each in pairs]


def _contrast(sweep: Sweep, verdicts: Verdicts, pair: Comparison) -> Finding:
    changes, clauses = {}, []
    for metric in _main_metrics(sweep):
        if (change := pair.differences.get(metric)) and change.n:
            changes[metric] = change
            title, verdict = sweep.title(metric), verdicts.of(change)
            if verdict == OPEN:
                clauses.append(f"the {title} changes by {change}{_doubt(change, verdict)}")
            else:
                clauses.append(f"the {title} is {verdict} by {str(change).lstrip('-')}")
    sentences = ("; ".join(clauses), f"Note: {pair.caveat}" if pair.caveat else "")
    detail = " ".join(f"{names.capitalised(text)}." for text in sentences if text)
    text = f"{pair.name}, at their last steps:" if has_folds(pair.run) else f"{pair.name}:"
    return Finding("contrast", text, detail, numbers={"jobs": pair.name, "changes": changes})
