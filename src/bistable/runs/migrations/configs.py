"""What earlier releases stored, brought to today's form when it is read."""

from functools import reduce
from typing import Any

from bistable.runs.migrations import reader_keys, text_upgrade
from bistable.runs.migrations.idle_keys import reset_idle_keys

Json = dict[str, Any]

#: Where each `_target_` of an earlier release lives now.
MOVED = {
    "bistable.data.datasets.arrays.read_arrays": "bistable.plugins.files.arrays.read_arrays",
    "bistable.data.datasets.folder.read_folder": "bistable.plugins.files.folder.read_folder",
    "bistable.data.datasets.table.reader.read_table": "bistable.plugins.files.table.reader.read_table",
}
#: Each key that an earlier release lacked, with the value that does what that release did. A
#: dotted key is added only where its section exists.
ADDED: Json = {
    "callbacks": {},
    "measurements": {},
    "trainer": {},
    "objective": "val_loss",
    "folds": 0,
    "control": False,
    "debug": False,
    "check_model": True,
    "accept_edits": False,
    "pool": None,
    "tune": [],
    "tuning": {"seed": 999999, "repeats": None},
    "compile": False,
    "clean.method": "weights",
    "budget": None,
    "inner.optimizer": "sgd",
    "inner.momentum": 0.0,
    "inner.betas": [0.9, 0.999],
    "inner.eps": 1e-8,
}
#: Likewise the arguments that a problem or solver has gained since format 2, by option and class.
#: A new config that lacks one gets the constructor's default.
ADDED_TO_PROBLEMS: dict[tuple[str, str], Json] = {
    ("weight_decay", "WeightDecay"): {"ceiling": None},
    ("weight_net", "WeightNet"): {"integral": False},
}
ADDED_TO_SOLVERS: dict[tuple[str, str], Json] = {("f2sa", "F2SA"): {"tied": False}}
ADDED_ARGUMENTS = {"problem": ADDED_TO_PROBLEMS, "solver": ADDED_TO_SOLVERS}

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


def config(stored: Json) -> Json:
    """A copy. Users' own files may be of an earlier release too, so new configs also pass here."""
    result = _with_moved_targets(stored)
    for key, value in ADDED.items():
        *sections, name = key.split(".")
        node = result
        for section in sections:
            node = node.get(section) or {}
        node.setdefault(name, _with_moved_targets(value))
    reader_keys.complete(result.get("data") or {})
    return dict(result)


def _with_moved_targets(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key: MOVED.get(value, value) if key == "_target_" else _with_moved_targets(value)
        for key, value in node.items()
    }


def _config_of(job: Json, version: int) -> Json:
    result = config(job["config"])
    for part, table in ADDED_ARGUMENTS.items() if version < 3 else ():
        for (option, name), added in table.items():
            ours = result[part]["_target_"] == f"bistable.{part}s.{option}.{name}"
            if ours or f"{part}={option}" in job["overrides"]:
                result[part] = added | result[part]
    if version < 4:
        _from_format_3(result, job["overrides"])
        reset_idle_keys(result)
        reader_keys.keep_earlier_rules(result.get("data") or {})
        text_upgrade.from_format_3(result)
    return result


def _from_format_3(config: Json, overrides: list[str]) -> None:
    """Change the config of a job of format 3 or earlier, so that it means today what it meant."""
    # Today's `epochs: null` is what 60 was. With a K or a budget, any number did nothing.
    if "epochs" in config and (config["epochs"] == 60 or config["K"] or config["budget"]):
        config["epochs"] = None
    if refit := (config.get("clean") or {}).get("refit"):
        if refit["epochs"] == 15:
            refit["epochs"] = None
        else:  # its limits held for any number of epochs
            refit |= {"fewest_steps": refit.get("fewest_steps", 300), "most_steps": 6000}
    for override in overrides:  # an infinite value was stored as null
        key, _, value = override.lstrip("+").partition("=")
        *sections, name = key.split(".")
        node = reduce(lambda node, section: node.get(section) or {}, sections, config)
        if value.lower() in ("inf", "-inf", "nan") and node.get(name, "") is None:
            node[name] = float(value)


def summary(stored: Json) -> Json:
    if stored["format"] == 1:
        marked = [note for note in stored["notes"] if note.startswith("Warning: ")]
        stored = stored | {
            "single_level": stored["hypergradient"] is None,
            "notes": [note for note in stored["notes"] if note not in marked],
            "warnings": [note.removeprefix("Warning: ") for note in marked],
        }
    today = _config_of(stored, stored["format"])
    data = {"generated": ".sources.synthetic." in str(today["data"])} | stored["data"]
    data.setdefault("shares_rows", _had_roles(stored))
    module, _, name = today["solver"]["_target_"].rpartition(".")
    ignored = IGNORED_BY.get(name, "").split() if module.startswith("bistable") else []
    added: Json = {"lines": _fewest_lines(stored), "ignored": ignored}
    if stored["format"] < 4:
        # Format 3 went on without `defaults` in a folder that an earlier format had begun.
        began_earlier = stored.get("defaults") is None
        added["began_in_format"] = min(stored["format"], 2 if began_earlier else 3)
        if not stored.get("command"):
            added |= {"attributes": _attributes(today), "lacks_arguments": True}
    return added | stored | {"config": today, "data": data}


def _attributes(config: Json) -> Json:
    """Before format 4, the config of a run from Python was made of its solver's attributes."""
    found = dict(config["solver"])
    for section in ("inner", "outer", "problem", "hypergradient"):
        found |= {f"{section}.{key}": value for key, value in config.get(section, {}).items()}
    return {path: value for path, value in found.items() if isinstance(value, int | float | str)}


def _had_roles(stored: Json) -> bool:
    """Formats 1 and 2 tell it only by the note on how the samples are used."""
    starts = "Each repeat trains on", "No sample is trusted"
    built_in = "bistable.data.datasets.mnist." in str(stored["config"]["data"])
    return any(note.startswith(starts) for note in stored["notes"]) and not built_in


def _fewest_lines(stored: Json) -> dict[str, int]:
    """Formats 1 and 2 did not count the lines of their results."""
    cleaning, config = stored.get("cleaning"), stored["config"]
    checked = stored["status"] == "finished" and config.get("bounds", {}).get("check")
    return {
        "timing.csv": stored["format"] > 1,
        "bounds.csv": bool(checked),
        "features.npz": "arrays" in stored["data"].get("encoding", {}),
        "suspects.csv": cleaning["samples"] + 1 if cleaning else 0,
        "noise.csv": bool(cleaning and cleaning.get("scores")),
    } | dict.fromkeys(["comparison.csv", "model.pt"], bool(cleaning))


def manifest(stored: Json) -> Json:
    jobs = {
        name: {"number": number} | job | {"config": _config_of(job, stored["format"])}
        for number, (name, job) in enumerate(stored["jobs"].items())
    }
    return {"commands": [stored["command"]]} | stored | {"jobs": jobs}
