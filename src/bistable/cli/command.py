"""Parsing the command line, and writing commands and values that can be parsed again."""

import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

FOLDER_KEYS = ("hydra.run.dir=", "hydra.sweep.dir=")
HOW_TO_CHOOSE_A_FOLDER = "hydra.run.dir= names it, or hydra.sweep.dir= for a sweep."


@contextmanager
def unchecked_help_texts() -> Iterator[None]:
    """Let Hydra build its parser on Python 3.14, which refuses a help text that is no string."""
    ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del ArgumentParser._check_help  # type: ignore[attr-defined]  # a base class has the real one


def parser() -> ArgumentParser:
    """Return Hydra's parser of arguments, with the flags that `bistable` adds."""
    with unchecked_help_texts():
        own = get_args_parser()
    own.add_argument("--resume", metavar="DIR", help="continue the run or the sweep in DIR")
    own.add_argument("--trust-code", action="store_true", help="resume whatever code DIR names")
    return own


def folder_key(is_sweep: bool) -> str:
    """Return the start of the override that names the output folder of a sweep or a single run."""
    run_key, sweep_key = FOLDER_KEYS
    return sweep_key if is_sweep else run_key


def quoted(text: str) -> str:
    """Return `text` as a value for a Hydra override, in quotes unless it is a plain path."""
    plain = text.isascii() and all(c.isalnum() or c in "/._-" for c in text) and "/" in text
    return text if plain else QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def sweeping_into(root: Any, folder: Path) -> Any:
    """Make the config `root` pass the sweep's absolute folder on to its jobs, and return it.

    The path must be absolute because a launcher's workers may have other working directories.
    """
    root.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(folder.absolute()))}")
    return root


def hydra_overrides(hydra: Any) -> list[str]:
    """Return the overrides for Hydra itself, as they were typed.

    They are not resolved, since one may refer to what only a job knows, such as its number.
    """
    typed: Any = OmegaConf.to_container(hydra.overrides.hydra)
    return list(typed)


def misplaced(hydra: Any, sweep: bool) -> str | None:
    """Return an error message if only the other mode's key names the output folder, or None.

    That is `hydra.run.dir` for a sweep, or `hydra.sweep.dir` for a single run.
    """
    wanted, other = folder_key(sweep), folder_key(not sweep)
    given = {place for place in FOLDER_KEYS for o in hydra_overrides(hydra) if o.startswith(place)}
    if given != {other}:
        return None
    kind = "a sweep" if sweep else "a single run"
    return f"{other[:-1]} has no effect, because this is {kind}. Write {wanted}... instead."


def reproducing_command() -> str:
    """Return this process's command without its output folder, so that it would start afresh."""
    return shlex.join(
        ["bistable", *(arg for arg in sys.argv[1:] if not arg.startswith(FOLDER_KEYS))]
    )
