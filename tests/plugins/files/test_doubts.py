"""Where going on would change the result, a file is read right or refused, and a key overrules."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bistable.core.errors import Caution, InputError
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.new_data import encode
from bistable.plugins.files.table.reader import read_table

RNG = np.random.default_rng(0)
X, OTHER = (pd.DataFrame(RNG.uniform(2, 9, (n, 2)).round(3), columns=["a", "b"]) for n in (200, 40))
Y = np.array(["elm", "oak"] * 100, object)


def labels(*others, each=50, base=Y):
    return np.r_[np.repeat(others, each).astype(object), base[each * len(others) :]]


def changed(values, count):
    return X.assign(a=[*[values] * count, *X["a"][count:]])


def warnings(samples):
    return " ".join(note for note in samples.notes if isinstance(note, Caution))


@pytest.mark.parametrize(
    ("kind", "y", "as_written", "allowed"),
    [
        ("unlabelled", labels("NA"), 3, 2),
        ("unlabelled", labels("null"), 3, 2),
        ("unlabelled", labels("NA", each=2, base=np.arange(200) // 2), 100, 99),
        ("spellings", labels("AA", "Aa", "aa", each=40), 5, 3),
        ("placeholders", labels("-1"), 3, 3),
        ("placeholders", labels(-1, base=np.arange(200) % 2), 3, 3),
        ("placeholders", labels(-999, base=np.arange(200) % 4), 5, 5),
    ],
)
def test_labels_that_may_be_classes_or_not(kind, y, as_written, allowed):
    with pytest.raises(InputError, match=rf"data\.verbatim=true.*data\.allow={kind}"):
        from_memory(X, y, holdout=0)
    assert len(from_memory(X, y, holdout=0, verbatim=True).classes) == as_written
    assert len(from_memory(X, y, holdout=0, allow=kind).classes) == allowed


@pytest.mark.parametrize("label", ["", r"\N", "#REF!", "#DIV/0!", "#N/A"])
def test_what_programs_write_for_nothing_is_no_label(label):
    samples = from_memory(X, labels(label), holdout=0)
    assert (samples.classes, len(samples.targets)) == (["elm", "oak"], 150)


@pytest.mark.parametrize("label", ["NA", "OAK"])
def test_a_few_slips_among_labels_are_mended(label):
    samples = from_memory(X, labels(label, each=3), holdout=0)
    assert samples.classes == ["elm", "oak"]
    assert label in warnings(samples)


@pytest.mark.parametrize("classes", [[-1, 1], [-2, -1, 0, 1], [-1, 0, 1]])
def test_minus_one_is_a_class_in_a_scale(classes):
    trusted = OTHER, np.resize(classes, 40)
    assert from_memory(X, np.resize(classes, 200), trusted).classes == list(map(str, classes))


@pytest.mark.parametrize(("cell", "count"), [("<2.5", 50), ("<2.5", 120), ("inf", 9), ("3%", 60)])
def test_many_cells_that_are_no_numbers(cell, count):
    with pytest.raises(InputError, match=r"'a'.*data\.categorical.*data\.allow=strays"):
        from_memory(changed(cell, count), Y)
    assert "'a'" in warnings(from_memory(changed(cell, count), Y, allow="strays"))


@pytest.mark.parametrize(("cell", "count"), [("<2.5", 4), (r"\N", 50), ("#DIV/0!", 50)])
def test_few_such_cells_or_a_programs_marks_are_missing(cell, count):
    expected = from_memory(changed(None, count), Y).inputs
    np.testing.assert_array_equal(from_memory(changed(cell, count), Y).inputs, expected)


@pytest.mark.parametrize(("theirs", "kind"), [([1, 0], "categories"), ([None, None], "strays")])
def test_no_column_of_the_trusted_set_goes_blank(theirs, kind):
    ours = X.assign(wet=RNG.random(200) < 0.5)
    with pytest.raises(InputError, match=rf"no category in 'wet'.*data\.allow={kind}"):
        from_memory(ours, Y, (OTHER.assign(wet=theirs * 20), Y[:40]))


def test_nor_a_column_of_its_array():
    with pytest.raises(InputError, match=r"missing .* data\.allow=strays"):
        from_memory(X.to_numpy(), Y, (OTHER.assign(a=np.nan).to_numpy(), Y[:40]))
    assert from_memory(X.assign(a=np.nan).to_numpy(), Y).inputs.shape == (200, 2)


def test_categories_that_differ_in_case_alone_are_not_lost():
    genes = X.assign(gene=RNG.choice(["AA", "Aa", "aa"], 200))
    with pytest.raises(InputError, match=r"'gene'.*data\.verbatim=true"):
        from_memory(genes, Y)
    assert from_memory(genes, Y, verbatim=True).inputs.shape == (200, 5)


def test_many_categories_may_bring_new_ones():
    towns = [f"town {n}" for n in RNG.zipf(1.3, 240) % 90]
    samples = from_memory(X.assign(t=towns[:200]), Y, (OTHER.assign(t=towns[200:]), Y[:40]))
    assert len(samples.targets) == 240


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("factor", [1 / 2.54, 2.2, 10, 1 / 1000])
def test_another_unit(form, factor):
    other = form(OTHER.assign(a=OTHER["a"] * factor))
    with pytest.raises(InputError, match=r"far outside.*data\.allow=units"):
        from_memory(form(X), Y, (other, Y[:40]))
    encoding = from_memory(form(X), Y).encoding
    with pytest.raises(InputError, match="allow='units'"):
        encode(encoding, other)
    with pytest.warns(UserWarning, match="far outside|extreme"):
        assert len(encode(encoding, other, allow="units")[0]) == 40


def test_later_days_and_a_rare_class_are_not_another_unit():
    days = X.assign(day=np.arange(200) // 2, a=X["a"] * np.where(np.arange(200) < 8, 8, 1))
    later = OTHER.assign(day=100 + np.arange(40) // 2, a=OTHER["a"] * 8)
    assert len(encode(from_memory(days, Y, holdout=0).encoding, later)[0]) == 40


def test_an_extreme_target_is_refused():
    with pytest.raises(InputError, match=r"targets 99999.0 dwarf.*data\.allow=extremes"):
        from_memory(X[["b"]], changed(99999, 1)["a"], task="regression")


def test_an_unknown_doubt():
    with pytest.raises(InputError, match=r"no 'unit'.*units"):
        from_memory(X, Y, allow="unit")


def test_a_stray_quote_among_cells_of_several_lines(tmp_path):
    notes = ['"dear sir,\nthanks"'] * 5 + ["fine"] * 30
    notes[10], notes[30] = '"big', 'ones"'
    rows = [f"{a},{note},{y}" for a, note, y in zip(X["a"], notes, Y, strict=False)]
    (tmp_path / "t.csv").write_text("\n".join(["a,note,y", *rows]))
    with pytest.raises(InputError, match=r"line 17: a quote.*data\.quotes=true"):
        read_table(tmp_path / "t.csv", label="y")


def test_each_set_has_its_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        X.assign(y=Y).to_excel(book, sheet_name="raw", index=False)
        OTHER.assign(y=Y[:40]).to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(InputError, match=r"'raw'.*'2024'.*data\.sheet"):
        read_table(path, label="y")
    with pytest.raises(InputError, match=r"200 rows.*training"):
        read_table(path, path, label="y", sheet="raw")
    samples = read_table(path, path, label="y", sheet={"train": "raw", "val": 2024})
    np.testing.assert_array_equal(samples.inputs, from_memory(X, Y, (OTHER, Y[:40])).inputs)


def test_a_formula_needs_its_saved_result(tmp_path):
    book = openpyxl.Workbook()
    for row in [("a", "y"), (1, "p"), ("=A2+2", "q"), ('=""', "p"), (5, "q")]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"saved result .* line 3, 4.*data\.allow=formulas"):
        read_table(tmp_path / "t.xlsx", label="y")

    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(tmp_path / "u.xlsx", "w") as u,
    ):
        for name in old.namelist():  # as a spreadsheet program saves it
            xml = re.sub(rb"A2\+2</f><v ?(/>|></v>)", b"A2+2</f><v>3</v>", old.read(name))
            u.writestr(name, xml.replace(b'<c r="A4"', b'<c r="A4" t="str"'))
    samples = read_table(tmp_path / "u.xlsx", label="y", holdout=0)
    assert samples.cells["a"].tolist() == ["1", "3", "", "5"]
