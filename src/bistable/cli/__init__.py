"""The commands `bistable` and `bistable-report`, and `bistable.sweep` and `bistable.resume`.

Nothing outside this package imports Hydra. Ctrl-C may come while a command is still being imported,
before any of its code could catch it, so this module installs a hook that exits without a
traceback.
"""

import sys
from pathlib import Path
from typing import Any


def _quiet_on_interrupt(kind: Any, error: BaseException, trace: Any) -> None:
    if any(isinstance(e, KeyboardInterrupt) for e in (error, error.__context__, error.__cause__)):
        sys.exit(130)
    sys.__excepthook__(kind, error, trace)


if Path(sys.argv[0]).stem in ("bistable", "bistable-report"):
    sys.excepthook = _quiet_on_interrupt
