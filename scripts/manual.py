"""MkDocs hooks. They add the pages that stand outside of docs/, the API, and the config files."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
#: Files of the repository, with their places in the site.
ADDED = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CITATION.cff": "CITATION.cff",
    "src/bistable/data/datasets/mnist10k.txt": "src/bistable/data/datasets/mnist10k.txt",
}
GROUPS = (
    *("solver", "problem", "data", "model", "hypergradient", "optimizer", "regularizer"),
    *("logger", "trainer", "callbacks", "hydra/launcher"),
)
FILES = {
    "Every job": "config.yaml",
    "Your own files": "own_files.yaml",
    "Cleaning": "experiment/clean.yaml",
}


def on_files(files: Files, config: Any) -> None:
    for source, place in ADDED.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, place, content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    fill = {"api.md": _api, "keys.md": _keys}.get(page.file.src_uri)
    return f"# {page.title}\n\n{fill()}" if fill else markdown


def _api() -> str:
    stub = (ROOT / "src/bistable/__init__.pyi").read_text(encoding="utf-8")
    names = re.findall(r"^from (\S+) import (\w+)", stub, re.MULTILINE)
    ordered = sorted(names, key=lambda pair: pair[1].casefold())
    return "\n\n".join(f"::: bistable{module}.{name}" for module, name in ordered)


def _keys() -> str:
    def shown(heading: str, path: Path) -> str:
        return f"{heading}\n\n```yaml\n{path.read_text(encoding='utf-8')}```\n"

    parts = [shown(f"## {heading}", ROOT / "conf" / name) for heading, name in FILES.items()]
    for group in GROUPS:
        options = sorted((ROOT / "conf" / group).glob("*.yaml"))
        parts += [f"## {group}\n", *(shown(f"### `{group}={p.stem}`", p) for p in options)]
    return "\n".join(parts)
