"""The command line, ready to be pasted into a shell again."""

import shlex
import sys
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

PLACES = ("hydra.run.dir=", "hydra.sweep.dir=")


def quoted(text: str) -> str:
    """As a value in Hydra's grammar."""
    plain = text.isascii() and all(c.isalnum() or c in "/._-" for c in text) and "/" in text
    return text if plain else QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()


def reproducing_command() -> str:
    """Without the output folder, so that it starts afresh."""
    return shlex.join(["bistable", *(arg for arg in sys.argv[1:] if not arg.startswith(PLACES))])


def continuing_command(folder: Path, sweep: bool) -> str:
    return f"{reproducing_command()} {shlex.quote(PLACES[sweep] + quoted(str(folder)))}"
