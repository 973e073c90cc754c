"""The help text, and the groups and keys of the packaged configs, read from their files."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bistable.core.conf import CONF
from bistable.core.registry import config_folders
from bistable.runs.identity import flatten

INTRODUCTION = """\
Stochastic bilevel optimization, its stability and its generalization.

  bistable solver=tsgd T=32 K=1000       one run
  bistable -m solver=tsgd,ud T=1,4,16    a sweep
  bistable -m experiment=figure1         the paper's Figure 1
  bistable ... hydra.run.dir=DIR         choose the folder; hydra.sweep.dir with -m
  bistable --resume DIR [KEY=VALUE ...]  continue a run or a sweep, or add values to a sweep
  bistable ... --cfg job                 print all keys of these choices
  bistable --hydra-help                  Hydra's own flags
  bistable-report DIR [DIR ...]          draw results again, or compare folders
"""


def _groups() -> dict[str, list[Path]]:
    """Return the option files of each packaged config group."""
    groups = {path.name: sorted(path.glob("*.yaml")) for path in sorted(CONF.iterdir())}
    return {name: options for name, options in groups.items() if options}


def usage() -> str:
    """Return the text that `bistable --help` prints."""
    options = _groups()
    for folder in config_folders():
        for path in sorted(folder.glob("*/*.yaml")):
            options.setdefault(path.parent.name, []).append(path)
    groups = [f"  {name}: {', '.join(o.stem for o in paths)}" for name, paths in options.items()]
    text = (CONF / "config.yaml").read_text(encoding="utf-8")
    keys = text[text.index("\nK:") : text.index("\nhydra:")].replace("\n", "\n  ").rstrip()
    return "\n".join(
        [INTRODUCTION, "Groups, as group=option:\n", *groups, "\nKeys, as key=value:", keys]
    )


@cache
def option(group: str, name: str | None) -> dict[str, Any]:
    """Return the content of a packaged option's file, or {} if there is no such file."""
    path = CONF / group / f"{name}.yaml"
    return dict(yaml.safe_load(path.read_text(encoding="utf-8"))) if path.is_file() else {}


def _keys_of(path: Path) -> set[str]:
    """Return the dotted keys that a packaged option's file sets."""
    group = path.parent.name
    is_global = b"@package _global_" in path.read_bytes()
    return {*flatten(option(group, path.stem), "" if is_global else f"{group}.")}


def known_keys() -> set[str]:
    """Return every group and every dotted key that any packaged config has."""
    return {*_groups(), *flatten(option("", "config"))}.union(*map(_keys_of, CONF.glob("*/*.yaml")))


def options_with(key: str) -> list[str]:
    """Return the group choices that define this key, such as `data=table` for `data.label`."""
    paths = _groups().get(key.split(".")[0]) or _groups()["experiment"]
    return [f"{path.parent.name}={path.stem}" for path in paths if key in _keys_of(path)]
