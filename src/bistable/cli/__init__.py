"""The two commands. Nothing outside this package imports Hydra.

Ctrl-C may come while they are still being imported, before any of their code could catch it.
"""

import sys
from typing import Any

_usual = sys.excepthook


def _quiet_on_interrupt(kind: Any, error: BaseException, trace: Any) -> None:
    if any(isinstance(e, KeyboardInterrupt) for e in (error, error.__context__, error.__cause__)):
        sys.exit(130)
    _usual(kind, error, trace)


sys.excepthook = _quiet_on_interrupt
