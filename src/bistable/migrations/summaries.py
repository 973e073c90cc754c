"""Migrating the contents of `summary.json` and `sweep.json`."""

from bistable.migrations.configs import Json, migrate_config

#: What the solvers of formats 1 and 2 ignored, which those did not record.
_PLAIN = "hypergradient inner.optimizer inner.momentum inner.betas inner.eps"
IGNORED_BY = {
    **dict.fromkeys(("SOBA", "SABA", "TTSA"), f"T {_PLAIN}"),
    **dict.fromkeys(("AmIGO", "StocBiO", "BOME", "PBGD"), "hypergradient"),
    "F2SA": _PLAIN,
    "RandomSearch": "outer optimizer hypergradient",
    "SGD": "T outer hypergradient",
    "Exact": "T inner outer optimizer hypergradient",
}
#: A solver that ignored the first of these keys also ignores the second, which format 4 added.
_IGNORED_ALIKE = {"inner.momentum": "inner.nesterov", "inner.optimizer": "inner.clip"}


def migrate_summary(stored: Json) -> Json:
    """Return the content of a run's summary of any format, in today's."""
    if stored["format"] == 1:
        marked = [note for note in stored["notes"] if note.startswith("Warning: ")]
        stored = stored | {
            "single_level": stored["hypergradient"] is None,
            "notes": [note for note in stored["notes"] if note not in marked],
            "warnings": [note.removeprefix("Warning: ") for note in marked],
        }
    today = migrate_config(stored, stored["format"])
    data = {"generated": ".datasets.synthetic." in str(today["data"])} | stored["data"]
    data.setdefault("shares_rows", _had_roles(stored))
    module, _, name = today["solver"]["_target_"].rpartition(".")
    ignored = IGNORED_BY.get(name, "").split() if module.startswith("bistable") else []
    added: Json = {"lines": _fewest_lines(stored), "ignored": ignored}
    if stored["format"] < 4:
        # Format 3 went on without `defaults` in a folder that an earlier format had begun.
        began_earlier = stored.get("defaults") is None
        added["began_in_format"] = min(stored["format"], 2 if began_earlier else 3)
        added["y_meets_val"] = module.startswith("bistable") and name in ("F2SA", "BOME", "PBGD")
        if not stored.get("command"):
            added |= {"attributes": _attributes(today), "lacks_arguments": True}
    result = added | stored | {"config": today, "data": data}
    if stored["format"] < 4:
        newer = [new for old, new in _IGNORED_ALIKE.items() if old in result["ignored"]]
        result["ignored"] = [*result["ignored"], *newer]
    return result


def _attributes(config: Json) -> Json:
    """Return the attributes of a Python run's solver, of which format 3 made up the config."""
    found = dict(config["solver"])
    for section in ("inner", "outer", "problem", "hypergradient"):
        found |= {f"{section}.{key}": value for key, value in config.get(section, {}).items()}
    return {path: value for path, value in found.items() if isinstance(value, int | float | str)}


def _had_roles(stored: Json) -> bool:
    """Return whether the user's samples had roles, which formats 1 and 2 tell only by a note."""
    starts = "Each repeat trains on", "No sample is trusted"
    built_in = "bistable.data.sources.mnist." in str(stored["config"]["data"])
    return any(note.startswith(starts) for note in stored["notes"]) and not built_in


def _fewest_lines(stored: Json) -> dict[str, int]:
    """Return the least length of each result file, which formats 1 and 2 did not record."""
    cleaning, config = stored.get("cleaning"), stored["config"]
    checked = stored["status"] == "finished" and config.get("bounds", {}).get("check")
    return {
        "timing.csv": stored["format"] > 1,
        "bounds.csv": bool(checked),
        "features.npz": "arrays" in stored["data"].get("encoding", {}),
        "suspects.csv": cleaning["samples"] + 1 if cleaning else 0,
        "noise.csv": bool(cleaning and cleaning.get("scores")),
    } | dict.fromkeys(["comparison.csv", "model.pt"], bool(cleaning))


def migrate_manifest(stored: Json) -> Json:
    """Return the content of a sweep's manifest of any format, in today's."""
    jobs = {
        name: {"number": number} | job | {"config": migrate_config(job, stored["format"])}
        for number, (name, job) in enumerate(stored["jobs"].items())
    }
    return {"commands": [stored["command"]]} | stored | {"jobs": jobs}
