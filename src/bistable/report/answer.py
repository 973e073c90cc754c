"""What a sweep shows, in the few sentences with which the page opens and the terminal ends."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bistable.report import names, product, tables, verdicts
from bistable.report.comparisons import Comparison, direction, same_samples
from bistable.report.series import remark
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run

# More findings of one kind than this are counted, and not told one by one.
MOST = 4
TOLD = ("test_loss", "train_val_gap", "swap_gap")


@dataclass(frozen=True)
class Finding:
    """`tone` is `failed` for what must not be overlooked, or a verdict, or nothing."""

    text: str
    detail: str = ""
    tone: str = ""


def findings(sweep: Sweep, comparisons: Sequence[Comparison]) -> list[Finding]:
    found = [*_bounds(sweep), *_claims(sweep), *_product(sweep), *_contrasts(sweep, comparisons)]
    if "seed" in sweep.keys and all(type(run) is Run for run in sweep.runs):
        cure = "pool=seed, or bistable-report --pool seed, counts them as repeats of one job."
        found.append(Finding("Each seed is shown on its own.", cure))
    return sorted(found, key=lambda finding: finding.tone != "failed")


def outcome(sweep: Sweep) -> Finding:
    """The results of the only job, or of the one with the lowest test loss."""
    measured = [run for run in sweep.finished().runs or sweep.runs if "test_loss" in run.results]
    if not measured:
        return Finding("No job has results to show.")
    if not _one_task(measured):
        return Finding("The jobs differ in their problem or data, so their losses are not ranked.")
    run = min(measured, key=lambda run: run.results["test_loss"].mean)
    shown = [name for name in (*TOLD, *sweep.added_metrics()[:MOST]) if name in run.results]
    first, *rest = (f"{sweep.title(name)} is {run.results[name]}" for name in shown)
    lost = f"{run.diverged} of {run.repeats} repeats diverged" if run.diverged else ""
    state = ", ".join(filter(None, [remark(run), lost]))
    where = f"at {sweep.name_of(run)}" if sweep.keys else f"after {run.k} steps"
    return Finding(
        f"The {'lowest ' * (len(measured) > 1)}{first}, {where}{f' ({state})' if state else ''}.",
        f"There the {', and the '.join(rest)}." if rest else "",
    )


def _one_task(runs: Sequence[Run]) -> bool:
    """The losses of two problems compare if both classify the same samples."""
    problems = {run.settings.get("problem") for run in runs}
    return same_samples(runs) and (len(problems) == 1 or bool(runs[0].summary.data.classes))


def _bounds(sweep: Sweep) -> Iterator[Finding]:
    table = tables.bounds(sweep)
    if table.empty:
        return
    counts = Counter(table["verdict"])
    if failed := counts[tables.FAILS]:
        cases = [
            f"{row['statement']}{' at ' + row['job'] if row.get('job') else ''}: "
            f"the measured {row['measured']} is above {row['bound']}"
            + (", which rests on estimated constants" if row["constants"] != "exact" else "")
            for row in table[table["verdict"] == tables.FAILS].to_dict("records")
        ]
        text = f"{failed} of {len(table)} bounds {'FAILS' if failed == 1 else 'FAIL'}."
        yield Finding(text, f"{names.listed(cases)}.", "failed")
    elif undecided := counts["inconclusive"]:
        detail = f"One repeat lies above {undecided} of them, which decides nothing."
        yield Finding(f"{counts['holds']} of {len(table)} bounds hold.", detail)
    else:
        yield Finding(f"{len(table)} of {len(table)} bounds hold.", tone="supported")


def _claims(sweep: Sweep) -> Iterator[Finding]:
    headlines = [verdict for verdict in verdicts.claims(sweep) if verdict.headline]
    for claim in dict.fromkeys(verdict.claim for verdict in headlines):
        own = [verdict for verdict in headlines if verdict.claim == claim]
        if len(own) > MOST:
            yield _counted(f"“{claim}.”", [verdict.verdict for verdict in own], "settings")
            continue
        for verdict in own:
            detail = f"The gap by twins changes by {verdict.change} from {verdict.comparison}."
            yield Finding(f"{verdict.verdict.capitalize()}: “{claim}.”", detail, verdict.verdict)


def _product(sweep: Sweep) -> Iterator[Finding]:
    matches = product.matches(sweep)
    if ratios := sorted((m.ratio for m in matches if m.ratio.mean > 0), key=lambda r: r.mean):
        claim = "“The gap depends on K and T only through K·T.”"
        finding = _counted(claim, [match.verdict for match in matches], "pairs of T")
        span = " to ".join(dict.fromkeys(map(str, (ratios[0], ratios[-1]))))
        detail = f"At equal K·T, the larger T has {span} times the gap. {finding.detail}"
        yield replace(finding, detail=detail)


def _counted(claim: str, found: list[str], cases: str) -> Finding:
    counts = Counter(found)
    verdict = found[0] if len(counts) == 1 else "mixed"
    if counts.keys() == {"supported", "inconclusive"}:
        verdict = "partly supported"
    detail = ", ".join(f"{name} at {count}" for name, count in counts.most_common())
    text = f"{verdict.capitalize()}: {claim}"
    return Finding(text, f"{detail.capitalize()} of {len(found)} {cases}.", verdict)


def _contrasts(sweep: Sweep, comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """For the keys that no claim has spoken about."""
    claimed = verdicts.CLAIMS if verdicts.about_the_gap(sweep).runs else ()
    own = [c for c in comparisons if c.key not in claimed and _one_task([c.baseline, c.run])]
    # Of jobs that differ in K too, the longest ones tell most.
    longest = max((each.run.settings["K"] for each in own), default=0)
    if len(own) > MOST:
        own = [each for each in own if each.run.settings["K"] == longest]
    for each in own if len(own) <= MOST else ():
        changes = []
        for metric in (*TOLD, *sweep.added_metrics()[:MOST]):
            if (change := each.differences.get(metric)) and change.n:
                size, title = replace(change, mean=abs(change.mean)), sweep.title(metric)
                if change.excludes_zero:
                    changes.append(f"the {title} is {direction(change)} by {size}")
                else:
                    doubt = "within the noise" if change.n > 1 else "in one repeat"
                    changes.append(f"the {title} changes by {change}, {doubt}")
        sentences = ("; ".join(changes), f"Note: {each.caveat}" if each.caveat else "")
        detail = " ".join(f"{names.capitalised(text)}." for text in sentences if text)
        yield Finding(f"{contrast(sweep, each)}:", detail)


def contrast(sweep: Sweep, comparison: Comparison) -> str:
    """As in "UD against TSGD at T = 4"."""
    key, jobs = comparison.key, (comparison.run, comparison.baseline)
    text = " against ".join(sweep.name([key], [job.settings.get(key)]) for job in jobs)
    return f"{text} at {comparison.at}" if comparison.at else text
