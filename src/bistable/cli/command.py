"""The command line: as Hydra wants it, and ready to be pasted into a shell again."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

PLACES = ("hydra.run.dir=", "hydra.sweep.dir=")


def quoted(text: str) -> str:
    """As a value in Hydra's grammar."""
    plain = text.isascii() and all(c.isalnum() or c in "/._-" for c in text) and "/" in text
    return text if plain else QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def for_hydra(arguments: list[str], warn: Callable[[str], None]) -> list[str]:
    """Hydra wants its flags on one side of the overrides, and prints the config of one job only."""
    multirun = [arg for arg in arguments if arg in ("-m", "--multirun")]
    rest = [arg for arg in arguments if arg not in multirun]
    if not any(arg.split("=")[0] in ("--cfg", "-c") for arg in rest):
        return multirun[:1] + rest
    overrides = [arg for arg in rest if "=" in arg and not arg.startswith("-")]
    first = [_first_value(arg) for arg in overrides] if multirun else overrides
    if first != overrides:
        warn("This is the config of the sweep's first job.")
    return first + [arg for arg in rest if arg not in overrides]


def _first_value(argument: str) -> str:
    [override] = OverridesParser.create().parse_overrides([argument])
    if not override.is_discrete_sweep():
        return argument
    return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"


def misplaced(hydra: Any, sweep: bool) -> str | None:
    """What to say if the output folder was given by the key of the other mode alone."""
    wanted, other = PLACES[sweep], PLACES[not sweep]
    given = {place for place in PLACES for o in hydra.overrides.hydra if o.startswith(place)}
    if given != {other}:
        return None
    kind = "a sweep" if sweep else "a single run"
    return f"{other[:-1]} has no effect, because this is {kind}. Write {wanted}... instead."


def reproducing_command() -> str:
    """Without the output folder, so that it starts afresh."""
    return shlex.join(["bistable", *(arg for arg in sys.argv[1:] if not arg.startswith(PLACES))])


def continuing_command(folder: Path, sweep: bool) -> str:
    return f"{reproducing_command()} {shlex.quote(PLACES[sweep] + quoted(str(folder)))}"
