"""The manual's examples of quoting, and the sources' configs, work as they are written."""

import re
import shlex
from dataclasses import fields

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from bistable.core.settings import Split
from bistable.data import examining
from bistable.plugins.files.reading import CURES, Reading
from tests.support import ROOT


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
def test_configs_pass_every_key(name):
    data = yaml.safe_load((ROOT / f"conf/data/{name}.yaml").read_text())
    keys = set(data) - {"defaults", "source", *(field.name for field in fields(Split))}
    assert set(data["source"]) == keys | {"_target_", "seed", "root"}
    assert keys <= {"train", "val", "test", *(field.name for field in fields(Reading))}


def test_the_page_lists_every_doubt():
    page = (ROOT / "docs/data-files.md").read_text(encoding="utf-8").partition("## Doubts")[2]
    files, _, python = page.partition("### Data given in Python")
    for text, cures in (files, CURES), (python, examining.CURES):
        assert set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)) == set(cures)
