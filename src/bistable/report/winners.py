"""What `tune` has tried and chosen, in words."""

from collections import Counter
from collections.abc import Iterator

from bistable.report import names
from bistable.report.section import Finding
from bistable.report.sweep import Sweep
from bistable.runs.tuning import Candidate, Tuning

# The most winners that a sentence names.
MOST = 12


def by_setting(tuning: Tuning) -> dict[str, list[Candidate]]:
    """Return the candidates of each setting, labelled by the fewest keys that tell them apart."""

    def count(keys: list[str]) -> int:
        return len({tuple(map(each.setting.get, keys)) for each in tuning.candidates})

    keys: list[str] = []
    for key in dict.fromkeys(key for each in tuning.candidates for key in each.setting):
        if count([*keys, key]) > count(keys):
            keys.append(key)
    rivals: dict[str, list[Candidate]] = {}
    for each in tuning.candidates:
        name = ", ".join(names.setting(k, each.setting[k]) for k in keys if k in each.setting)
        rivals.setdefault(name, []).append(each)
    return rivals


def findings(sweep: Sweep) -> Iterator[Finding]:
    """Tell what each tuning chose among, and which winners lie on the edge of their grid."""
    for tuning in sweep.tunings:
        settings, lost = by_setting(tuning), Counter(each.status for each in tuning.candidates)
        best = {name: c for name, rivals in settings.items() for c in rivals if c.winner}
        details = ["The results are those of the chosen values, run again on fresh seeds."]
        for status in "diverged", "failed":
            if lost[status]:
                details.append(f"{lost[status]} of the candidates {status}.")
        if none := [name for name in settings if name not in best]:
            details.append(f"No values could be chosen for {names.listed(none, MOST)}.")
        if any(run.summary.data.shares_rows for run in sweep.runs):
            details.append(
                "Their held-out loss is a little too low, since they were chosen on the same rows."
            )
        count = len(tuning.candidates)
        yield Finding(
            "tuning",
            f"The values of {names.joined(tuning.keys)} were chosen among {count} candidates, by "
            "their held-out loss.",
            " ".join(details),
            numbers={"candidates": count, "diverged": lost["diverged"], "failed": lost["failed"]},
        )
        edges = [
            f"for {name}, the winner has {_edges(c)}" if name else f"the winner has {_edges(c)}"
            for name, c in best.items()
            if c.edges
        ]
        if edges:
            where = f" for {len(edges)} of {len(best)} settings" if len(best) > 1 else ""
            yield Finding(
                "grid_edge",
                f"The chosen values lie on the grid's edge{where}, so a wider grid may do better.",
                f"{names.capitalised(names.listed(edges, MOST))}.",
                numbers={"on_edge": len(edges), "winners": len(best)},
            )


def _edges(winner: Candidate) -> str:
    """Name the keys in which a winner lies on the grid's edge, as in "the largest inner.lr (1)"."""
    sides = winner.edges.items()
    return names.joined([f"the {side} {key} ({winner.values[key]})" for key, side in sides])
