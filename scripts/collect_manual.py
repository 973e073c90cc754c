"""Gather the manual's pages in build/manual, from which Zensical builds the site.

They are those of docs/, a few files from outside of it, and the API reference.
"""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]
MANUAL = ROOT / "build/manual"
#: Files of the repository, with their places in the site.
ADDED = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CITATION.cff": "CITATION.cff",
    "src/bistable/data/datasets/mnist10k.txt": "src/bistable/data/datasets/mnist10k.txt",
}
#: The methods that a subclass of `Solver` calls, and that are defined in its base classes.
INHERITED_BY_SOLVER = [
    *("starts", "replicate", "random"),
    *("make_optimizer", "step_along", "finish_step", "set_run_length"),
]


def api_reference() -> str:
    """Return a page on which mkdocstrings puts the docstring of each public name."""
    stub = (ROOT / "src/bistable/__init__.pyi").read_text(encoding="utf-8")
    names = re.findall(r"^from (\S+) import (\w+)", stub, re.MULTILINE)
    ordered = sorted(names, key=lambda pair: pair[1].casefold())
    entries = {name: f"::: bistable{module}.{name}" for module, name in ordered}
    entries["Solver"] += f"\n    options: {{inherited_members: {INHERITED_BY_SOLVER}}}"
    return "\n\n".join(["# API reference", *entries.values()])


def main() -> None:
    shutil.rmtree(MANUAL, ignore_errors=True)
    shutil.copytree(ROOT / "docs", MANUAL)
    for source, place in ADDED.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        (MANUAL / place).parent.mkdir(parents=True, exist_ok=True)
        (MANUAL / place).write_text(text, encoding="utf-8")
    (MANUAL / "api.md").write_text(api_reference(), encoding="utf-8")


if __name__ == "__main__":
    main()
