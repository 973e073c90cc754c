"""Where the package's YAML configs lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
#: A wheel has `conf/` inside the package, and a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
