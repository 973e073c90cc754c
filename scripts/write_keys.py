"""Write docs/keys.md from the YAML files in conf/, whose comments explain the keys."""

from itertools import takewhile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/keys.md"
INTRODUCTION = """\
# Config keys

This page shows every key with its default and its meaning. Set one on the command line, as in
`bistable K=500 inner.lr=0.1`. A *group*, such as `solver`, has several options, and each option
brings further keys: `bistable model=mlp model.dropout=0.2`.

Some combinations of a problem with a solver or a model have step sizes of their own, which are in
`conf/pair`. Add `--cfg job` to a command to see all the values that it would use.

<!-- `make keys` writes this page from the files in conf/. Edit those, and not the page. -->
"""
FILES = {
    "Every job": "config.yaml",
    "Your own files": "own_files.yaml",
    "Cleaning": "experiment/clean.yaml",
}
GROUPS = (
    *("solver", "problem", "data", "model", "hypergradient", "optimizer", "regularizer"),
    *("logger", "trainer", "callbacks", "hydra/launcher"),
)


def shown(heading: str, path: Path) -> str:
    return f"{heading}\n\n```yaml\n{path.read_text(encoding='utf-8')}```\n"


def experiments() -> str:
    """Return a list of the experiments, each with the comment at the top of its file."""
    entries = []
    for path in sorted((ROOT / "conf/experiment").glob("*.yaml")):
        lines = path.read_text(encoding="utf-8").splitlines()
        comments = takewhile(lambda line: line.startswith("# "), lines)
        text = " ".join(line[2:] for line in comments if "@package" not in line)
        entries.append(f"- `experiment={path.stem}`: {text}\n")
    return "".join(entries)


def page() -> str:
    parts = [INTRODUCTION]
    parts += [shown(f"## {heading}", ROOT / "conf" / name) for heading, name in FILES.items()]
    parts += ["## experiment\n", experiments()]
    for group in GROUPS:
        options = sorted((ROOT / "conf" / group).glob("*.yaml"))
        parts += [f"## {group}\n", *(shown(f"### `{group}={p.stem}`", p) for p in options)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
