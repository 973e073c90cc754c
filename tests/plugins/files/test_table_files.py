"""Tables as people save them give the same samples as a clean one."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bistable.core.errors import InputError
from bistable.plugins.files import limits
from bistable.plugins.files.table.reader import read_table

CLEAN = """petal_length,city,species
1.5,Zürich,rosé
2.5,Malmö,iris
1003.5,Zürich,rosé
-4.5,Malmö,iris
5.5,Malmö,rosé
6.5,Zürich,iris
"""
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "decimal commas": GERMAN,
    "thousands points": "sep=;\n" + GERMAN.replace("1003", "1.003"),
    "thousands commas": CLEAN.replace("1003.5", '"1,003.5"'),
    "title": "Flowers of 2024\n\n" + CLEAN,
    "blank rows": "\n\n".join([HEADER, *ROWS, ",,"]),
    "spaces": CLEAN.replace(",", " , ").replace("Malmö", '"Malmö"'),
    "header in words": CLEAN.replace(HEADER, "Petal Length,CITY,Species "),
    "case": CLEAN.replace("6.5,Zürich,iris", "6.5,ZÜRICH,Iris"),
    "index": "\n".join(["," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "units row": "\n".join([HEADER, "cm,,", *ROWS]),
    "units in cells": CLEAN.replace(".5,", ".5 cm,"),
    "accountant": CLEAN.replace("-4.5", "(4.5)"),
    "totals": CLEAN + "Total,,6\n",
    "pasted together": "\n".join([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, label="species", **options)

    return read


def assert_same(got, clean):
    np.testing.assert_allclose(got.inputs, clean.inputs)
    assert got.classes == ["iris", "rosé"]
    assert got.targets.tolist() == clean.targets.tolist()
    assert got.ids == clean.ids


@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(read, how):
    assert_same(read(SAVED[how]), read(CLEAN))


def test_parquet_with_an_index(read, tmp_path):
    pd.read_csv(io.StringIO(CLEAN)).set_axis([9, 4, 7, 1, 0, 3]).to_parquet(tmp_path / "t.parquet")
    assert_same(read(None, "t.parquet"), read(CLEAN))


def test_excel_finds_the_sheet_and_keeps_shown_zeros(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these flowers"])
    sheet = book.create_sheet("Data")
    sheet.append([None, "Flowers"])
    sheet.append([None, "code", *HEADER.split(",")])
    for code, row in enumerate(pd.read_csv(io.StringIO(CLEAN)).to_numpy().tolist(), 7):
        sheet.append([None, code, *row])
        sheet.cell(sheet.max_row, 2).number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert_same(read(None, "t.xlsx", drop="code"), read(CLEAN))
    assert min(read(None, "t.xlsx", id="code").ids) == "007"
    with pytest.raises(InputError, match=r"\(data\.sheet\), only 'Sheet', 'Data'"):
        read(None, "t.xlsx", sheet=2)


def test_excel_tells_stored_numbers_from_typed_ones(read, tmp_path):
    columns = {
        "typed": ["1.250", "2.250", "1"],
        "z": ["0,5", "1", "2"],
        "stored": [1.125, 2.125, 1],
    }
    frame = pd.DataFrame(columns | {"species": list("aba"), "ok": [False, False, True]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    features = read(None, "t.xlsx", trusted="ok").encoding["features"]
    assert [feature["mean"] for feature in features] == [1750, 0.75, 1.625]


@pytest.mark.parametrize(("decimal", "mean"), [("point", 1750), ("comma", 1.75)])
def test_an_ambiguous_number_needs_the_option(read, decimal, mean):
    text = "x;species;ok\n1,250;a;\n2,250;b;\n3,250;a;x\n"
    with pytest.raises(InputError, match=r"column 'x', row 1: '1,250'.*data\.decimal"):
        read(text, trusted="ok")
    assert read(text, trusted="ok", decimal=decimal).encoding["features"][0]["mean"] == mean


def test_another_column_settles_the_decimal_mark(read):
    samples = read("x;z;species;ok\n1.250;0,5;a;\n2.250;1;b;\n3.250;2;a;x\n", trusted="ok")
    assert [feature["mean"] for feature in samples.encoding["features"]] == [1750, 0.75]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("\n,\n", "t.csv", "has no values"),
        (HEADER, "t.csv", "no rows below its header"),
        ("x,x,species\n1,2,a\n", "t.csv", "several columns named 'x'"),
        (CLEAN + "7,5,Bern,iris\n", "t.csv", "row 7: 'iris' stands in column 4"),
        (CLEAN + '7,"Bern,iris\n', "t.csv", "quotes"),
        (bytes(range(256)), "t.xls", "is not text"),
        (CLEAN, "t.xlsx", "cannot be read as a table"),
        (CLEAN, "t.parquet", "cannot be read as a table"),
        (None, "absent.csv", r"does not exist\. Check data\.train"),
    ],
)
def test_unusable_files(read, content, name, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content, name)
    assert name in str(caught.value)


def test_oversize_files_are_refused_by_their_metadata(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 60_000)
    pd.DataFrame({"species": ["a"] * 200}).to_parquet(tmp_path / "t.parquet")
    for content, name in [(None, "t.xlsx"), (None, "t.parquet"), (CLEAN * 40, "t.csv")]:
        with pytest.raises(InputError, match="limit"):
            read(content, name)


def test_one_accented_word_among_numbers_is_still_utf8(tmp_path):
    rows = [f"{i * 0.7312345678},{'épée' if i % 3 else '<b>'}" for i in range(100)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["a,kind", *rows]), encoding="utf-8")
    assert list(read_table(train=path, label="kind").classes) == ["<b>", "épée"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.jsonl"])
def test_the_decimal_mark_holds_for_text_and_not_for_stored_numbers(read, tmp_path, name):
    columns = {"typed": ["1.125", "2.250", "3,0"], "stored": [1.125, 2.375, 1]}
    frame = pd.DataFrame(columns | {"species": list("aba")})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    features = read(None, name, decimal="comma", holdout=0).encoding["features"]
    assert [feature["mean"] for feature in features] == [1126, 1.5]
