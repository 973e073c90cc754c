"""The manual's examples of quoting, and the sources' configs, work as they are written."""

import inspect
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.utils import get_method
from omegaconf import OmegaConf

from bistable.ingest.reading import Reading

ROOT = Path(__file__).parents[2]


def test_quoted_values_pass_the_shell_and_hydra():
    page = (ROOT / "docs/data-files.md").read_text(encoding="utf-8")
    words = [shlex.split(text)[0] for text in re.findall(r'`("data\..*?")`', page)]
    assert [each.value() for each in OverridesParser.create().parse_overrides(words)] == [
        "my data/train.csv",
        "données, été (2).csv",
        "Ana's data.csv",
        "~/train.csv",
        "1.50",
        "true",
        ["Größe (cm)", "notes"],
    ]


@pytest.mark.parametrize("name", ["table", "arrays", "folder"])
def test_configs_pass_every_argument(name):
    config = OmegaConf.create({"seed": 3, "data": OmegaConf.load(ROOT / f"conf/data/{name}.yaml")})
    config.data.root = "~"
    source = OmegaConf.to_container(config.data.source, resolve=True)
    reader = get_method(source.pop("_target_"))
    named = set(inspect.signature(reader).parameters) - {"keys"}
    assert named <= set(source) <= named | {field.name for field in fields(Reading)}
