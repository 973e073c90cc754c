"""What a sweep shows, in the few sentences with which the page opens and the terminal ends."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bistable.report import names, overfitting_text, ranking, stops, winners
from bistable.report.comparisons import Comparison, differences, one_task
from bistable.report.needs import counts, would_decide
from bistable.report.overfitting import HELDOUT, has_folds, least_at
from bistable.report.section import Finding
from bistable.report.series import job_label, state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import CLAIMS, MARGIN, OPEN, Question, Verdicts, about_the_gap
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

# More findings of one kind than this are counted, and not told one by one.
MOST = 4


def findings(sweep: Sweep, verdicts: Verdicts) -> list[Finding]:
    """Return the report's own findings, the most important first. Plugins add theirs."""
    ranked = list(ranking.findings(sweep, verdicts))
    named = [key for each in ranked for key in each.numbers.get("keys", ())]
    return [
        *winners.findings(sweep),
        *ranked,
        *_overfitting(sweep),
        *_claims(verdicts),
        *_K_times_T(verdicts),
        *_contrasts(sweep, verdicts),
        *_further_keys(sweep, named),
        *_unpooled_seeds(sweep),
    ]


def _competing(sweep: Sweep) -> list[Run]:
    """Return the jobs that may be named the best.

    An unfinished job counts only if none has finished. Among those that are left, one with a
    diverged repeat counts only if all have one.
    """
    runs = sweep.finished().runs or sweep.runs
    return [run for run in runs if not run.diverged] or list(runs)


def _overfitting(sweep: Sweep) -> Iterator[Finding]:
    """Tell the answer of the only job, or of the one with the least held-out loss at `best_k`."""
    folded = stops.with_folds(sweep)
    runs = _competing(folded)
    if not runs:
        if len(sweep.runs) == 1:  # a control answers the third part without folds
            yield from overfitting_text.findings(sweep.runs[0])
        return
    if not one_task(runs):
        return
    run = min(runs, key=lambda run: stops.kept(run).mean)
    if len(sweep.runs) > 1:
        job, loss = job_label(sweep, run), stops.kept(run)
        if len(runs) > 1:
            text = f"The job with {job} reaches the lowest held-out loss, {loss}. In that job:"
        else:
            text = f"The job with {job} has folds, and a held-out loss of {loss}. In that job:"
        yield Finding("best_by_folds", text, numbers={"job": job, "heldout_loss": loss})
    yield from overfitting_text.findings(run)
    scores = {name: stops.kept(run, name) for name in stops.SCORES if name in run.courses}
    best_k = least_at(run)
    yield Finding(
        "kept_variables",
        f"Each repeat keeps the model of its own best step (best_k = {stops.span(best_k)}).",
        _there(sweep, scores),
        numbers={"best_k": best_k, **scores},
    )


def _there(sweep: Sweep, values: dict[str, Estimate]) -> str:
    """Return a sentence that gives these metrics' values at a job or step that was just named."""
    parts = [f"the {sweep.title(name)} is {value}" for name, value in values.items()]
    return f"There {names.joined(parts)}."


def _further_keys(sweep: Sweep, named: Sequence[str]) -> Iterator[Finding]:
    """Name the keys that differ, but are neither in the table of results nor `named` already."""
    if keys := [key for key in sweep.further_keys if key not in (*sweep.table_keys, *named)]:
        text = f"The jobs also differ in {names.joined(keys)}."
        detail = "These come with the options that were chosen. results.csv has each job's values."
        yield Finding("further_keys", text, detail, numbers={"keys": keys})


def _unpooled_seeds(sweep: Sweep) -> Iterator[Finding]:
    if "seed" in sweep.keys and all(type(run) is Run for run in sweep.runs):
        cure = "To count them as repeats of one job, use pool=seed or bistable-report --pool seed."
        yield Finding("unpooled_seeds", "Each seed is shown on its own.", cure)


def outcomes(sweep: Sweep, verdicts: Verdicts) -> list[Finding]:
    """Return the `outcome`, unless the `findings` have ranked the jobs by their folds."""
    folded = stops.with_folds(sweep).runs
    return [] if folded and one_task(folded) else [outcome(sweep, verdicts)]


def outcome(sweep: Sweep, verdicts: Verdicts) -> Finding:
    """Tell the results of the only job, or of the best one by other data than the test set."""
    runs = _competing(sweep)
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
    ties = [job_label(sweep, other) for other in _ties(verdicts, run, measured, loss)]
    if ties:
        which = "one other job ties" if len(ties) == 1 else f"{len(ties)} other jobs tie"
        details.append(f"Within the noise, {which} with it: {names.listed(ties, 6)}.")
    if loss == HELDOUT:
        details.append("The held-out loss scores each sample by a run that never met it.")
    if loss == "val_loss" and not run.summary.single_level:
        details.append(
            "x was fitted to the validation samples, so their loss understates the loss on new "
            "data. To estimate that, set folds=5."
        )
    value, title = run.results[loss], sweep.title(loss)
    if len(measured) > 1:
        text = f"The job with {job_label(sweep, run)} has the lowest {title}, {value}."
    else:
        where = f"in the job with {sweep.name_of(run)}" if sweep.keys else f"after {run.k} steps"
        text = f"The {title} is {value} {names.noted(where, state(run))}."
    numbers = {"job": sweep.name_of(run), "chosen_by": loss, "ties": ties, loss: value, **others}
    return Finding("outcome", text, " ".join(details), numbers=numbers)


def _ties(verdicts: Verdicts, best: Run, runs: Sequence[Run], loss: str) -> list[Run]:
    """Return the other runs whose loss is not clearly higher than the best one's, the lowest first.

    Two jobs that differ in one key have a verdict. For any others, the paired interval decides.
    """
    tested = {frozenset(each.jobs): each.differences for each in verdicts.comparisons}

    def is_tie(run: Run) -> bool:
        if change := tested.get(frozenset((best, run)), {}).get(loss):
            return verdicts.of(change) == OPEN
        change = differences(best, run).get(loss)
        return not (change and change.excludes_zero and not change.lacks)

    ranked = sorted(runs, key=lambda run: run.results[loss].mean)
    return [run for run in ranked if run is not best and is_tie(run)]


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
            yield _counted("claim", claim, verdicts, questions, "setting")
        else:
            yield from (_claim(claim, verdicts, each) for each in questions)


def _claim(claim: str, verdicts: Verdicts, question: Question) -> Finding:
    change, span, verdict = question.estimate, question.cells["from"], verdicts.of(question)
    needs = verdicts.needs([question])
    if verdict == OPEN:
        course = f"changes by {change}{_doubt(change)}"
    else:
        course = f"{'rises' if change.mean > 0 else 'falls'} by {str(change).lstrip('-')}"
    return Finding(
        "claim",
        f"{verdict.capitalize()}: “{claim}.”",
        f"From {span}, the gap {course}. {would_decide(needs)}".strip(),
        verdict,
        {"claim": claim, "change": change, "repeats_needed": counts(needs)},
    )


def _K_times_T(verdicts: Verdicts) -> Iterator[Finding]:
    """Tell whether the gap depends on K and T only through their product."""
    positive = (each.estimate for each in verdicts.matches if each.estimate.mean > 0)
    if ratios := sorted(positive, key=lambda ratio: ratio.mean):
        claim = f"To within {MARGIN:.0%}, the gap depends on K and T only through K·T"
        finding = _counted("K_times_T", claim, verdicts, verdicts.matches, "pair")
        if len(ratios) > 1:
            measured = f"lies between {ratios[0].mean:.2f} and {ratios[-1].mean:.2f}"
        else:
            measured = f"is {ratios[0]}"
        detail = (
            "If so, a pair of jobs with different T has the same gap at equal K·T, and the ratio "
            f"of their gaps is 1. The measured ratio {measured}. {finding.detail}"
        )
        yield replace(finding, detail=detail, numbers={**finding.numbers, "ratios": ratios})


def _counted(
    kind: str, claim: str, verdicts: Verdicts, questions: Sequence[Question], case: str
) -> Finding:
    """Sum up the verdicts on one claim in several cases. `case` is the text's word for one."""
    answers, needs = Counter(map(verdicts.of, questions)), verdicts.needs(questions)
    decided = sorted(answers.keys() - {OPEN}, reverse=True)
    if not decided:
        verdict = OPEN
    elif len(decided) > 1:
        verdict = "mixed"
    else:
        [verdict] = decided
        if OPEN in answers:
            verdict = f"partly {verdict}"
    # The inconclusive cases come last, since the next sentence is about them.
    parts = [f"{name} for {answers[name]}" for name in (*decided, OPEN) if answers[name]]
    tally = f"Of {len(questions)} {case}s, the claim is {names.joined(parts)}."
    if len(parts) == 1:
        tally = f"The claim is {verdict} for all {len(questions)} {case}s."
    sentences = [tally if len(questions) > 1 else "", would_decide(needs)]
    return Finding(
        kind,
        f"{verdict.capitalize()}: “{claim}.”",
        " ".join(filter(None, sentences)),
        verdict,
        {"claim": claim, "counts": dict(answers), "repeats_needed": counts(needs)},
    )


def _doubt(change: Estimate) -> str:
    """Return the end of a sentence that says why an inconclusive change decides nothing."""
    if change.n == 1:
        return ", but a single repeat may be chance"
    if not change.has_interval:
        return f" in all {change.n} repeats alike, so the noise is unknown"
    if change.lacks:
        return ", but this interval leaves out the noise of the rows"
    if change.excludes_zero:
        return ", which may be chance among the report's many tests"
    return ", which is within the noise"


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
    changes, sentences = {}, []
    for metric in _main_metrics(sweep):
        if (change := pair.differences.get(metric)) and change.n:
            changes[metric] = change
            title, verdict = sweep.title(metric), verdicts.of(change)
            if verdict == OPEN:
                sentences.append(f"The {title} differs by {change}{_doubt(change)}.")
                sentences.append(would_decide([verdicts.need(change)]))
            else:
                sentences.append(f"The {title} is {verdict} by {str(change).lstrip('-')}.")
    if pair.caveat:
        sentences.append(f"Note: {pair.caveat}.")
    text = f"{pair.name}, at their last steps:" if has_folds(pair.run) else f"{pair.name}:"
    needed = counts(verdicts.needs(changes.values()))
    numbers = {"jobs": pair.name, "changes": changes, "repeats_needed": needed}
    return Finding("contrast", text, " ".join(filter(None, sentences)), numbers=numbers)
