"""The command line: as Hydra wants it, and ready to be pasted into a shell again."""

import shlex
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

PLACES = ("hydra.run.dir=", "hydra.sweep.dir=")
HOW_TO_CHOOSE_A_FOLDER = "hydra.run.dir= names it, or hydra.sweep.dir= for a sweep."


def parser() -> ArgumentParser:
    """Return Hydra's parser of arguments, with the flags that `bistable` adds."""
    own = get_args_parser()
    own.add_argument("--resume", metavar="DIR", help="continue the run or the sweep in DIR")
    own.add_argument("--trust-code", action="store_true", help="resume whatever code DIR names")
    return own


def quoted(text: str) -> str:
    """As a value in Hydra's grammar."""
    plain = text.isascii() and all(c.isalnum() or c in "/._-" for c in text) and "/" in text
    return text if plain else QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def sweeping_into(root: Any, folder: Path) -> Any:
    """Workers may have working folders of their own, so jobs get the sweep's folder in full."""
    root.hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(str(folder.absolute()))}")
    return root


def hydra_overrides(hydra: Any) -> list[str]:
    """As they were typed. One may refer to what only a job knows, such as its number."""
    typed: Any = OmegaConf.to_container(hydra.overrides.hydra)
    return list(typed)


def misplaced(hydra: Any, sweep: bool) -> str | None:
    """What to say if the output folder was given by the key of the other mode alone."""
    wanted, other = PLACES[sweep], PLACES[not sweep]
    given = {place for place in PLACES for o in hydra_overrides(hydra) if o.startswith(place)}
    if given != {other}:
        return None
    kind = "a sweep" if sweep else "a single run"
    return f"{other[:-1]} has no effect, because this is {kind}. Write {wanted}... instead."


def reproducing_command() -> str:
    """Without the output folder, so that it starts afresh."""
    return shlex.join(["bistable", *(arg for arg in sys.argv[1:] if not arg.startswith(PLACES))])
