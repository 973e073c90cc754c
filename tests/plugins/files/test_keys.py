"""A key of `data` has an effect or is refused, and `all` overrules refusals only."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bistable import InputError
from bistable.migrations import reader_keys
from bistable.plugins.files.arrays import read_arrays
from bistable.plugins.files.folder import read_folder
from bistable.plugins.files.memory import from_memory
from bistable.plugins.files.table.reader import read_table
from tests.support import QUIET

RNG = np.random.default_rng(0)
X, Y = pd.DataFrame(RNG.normal(size=(80, 4)), columns=list("abcd")), np.arange(80) % 2


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = X.assign(y=Y, same=1, tick=np.where(X["a"] > 0, 1, np.nan), said=Y.astype(str))
    table.drop(columns="said")[:60].to_csv("t.csv", index=False)
    table.drop(columns="said")[60:].to_csv("v.csv", index=False)
    table.drop(columns="said").to_parquet("t.parquet")
    np.savez("t.npz", X=X, y=Y)
    np.save("X.npy", X)
    np.save("y.npy", Y)
    for number in range(10):
        (folder := tmp_path / "photos" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, 9, 0)).save(folder / f"{number}.png")


@pytest.mark.parametrize(
    ("path", "keys", "idle"),
    [
        ("t.csv", {"sheet": "A"}, "sheet"),
        ("t.csv", {"val": "v.csv", "holdout": 0.3}, "holdout"),
        ("t.csv", {"keep": "a", "drop": "a"}, "keep"),
        ("t.csv", {"categorical": "tick", "drop": "tick"}, "categorical"),
        ("t.csv", {"text": "a", "drop": "a"}, "drop"),
        ("t.csv", {"keep": "same"}, "keep"),
        ("t.csv", {"keep": "tick"}, "keep"),
        ("t.csv", {"categorical": "same"}, "categorical"),
        ("t.csv", {"window": 8}, "window"),
        ("t.csv", {"allow": "unspaced"}, "allow=unspaced"),
        ("t.parquet", {"separator": "tab"}, "separator"),
        ("t.parquet", {"encoding": "cp1251"}, "encoding"),
        ("t.parquet", {"quotes": False}, "quotes"),
        ("t.parquet", {"header": False}, "header"),
        ("t.npz", {"group": "y"}, "group"),
        ("t.npz", {"task": "regression", "verbatim": True}, "verbatim"),
        ("X.npy", {"inputs": "embeddings"}, "inputs"),
        ("photos", {"document": "folder"}, "document"),
        ("photos", {"task": "regression"}, "task"),
    ],
)
def test_a_key_without_effect_is_refused_except_in_a_stored_run(files, path, keys, idle):
    read = read_folder if path == "photos" else read_arrays if ".np" in path else read_table
    keys = keys | ({"label": "y"} if read is read_table else {})
    with pytest.raises(InputError, match=rf"^data\.{idle} .*no effect"):
        read(path, **keys)
    assert len(read(path, **keys, earlier_rules=True).ids) >= 10


def test_sizes_sheets_and_doubts_that_do_not_apply(files):
    with pytest.raises(InputError, match=r"data\.size .*no effect"):
        read_folder("photos", embed="any", size=64)
    X.assign(y=Y).to_excel("t.xlsx", sheet_name="A", index=False)
    with pytest.raises(InputError, match=r"data\.sheet\.val .*no effect"):
        read_table("t.xlsx", label="y", sheet={"train": "A", "val": "B"})
    with pytest.raises(InputError, match=r"data\.allow.*'sheets'.*data=folder"):
        read_folder("photos", allow="sheets")
    with pytest.raises(InputError, match=r"data\.allow.*'codes'.*array"):
        from_memory(X.to_numpy(), Y, allow="codes")


def test_a_frames_own_categories_may_be_constant_or_dropped():
    frame = X.assign(same="x", kind=list("uvwx") * 20).astype(
        {"same": "category", "kind": "category"}
    )
    assert from_memory(frame, Y).inputs.shape == (80, 8)
    assert from_memory(frame, Y, drop="kind").inputs.shape == (80, 4)


@pytest.mark.parametrize(
    ("overrides", "idle"),
    [
        ("data.noise_kind=other", "noise_kind"),
        ("experiment=clean data.holdout=0.3", "holdout"),
        ("experiment=clean data.n_val=10", "n_val"),
        ("experiment=clean data.n_test=10", "n_test"),
    ],
)
def test_a_key_that_the_rest_of_the_job_leaves_idle(files, bistable, overrides, idle):
    job = "data=table data.train=t.csv data.label=y hydra.run.dir=out"
    refusal = bistable(*QUIET, *job.split(), *overrides.split(), fails=True)
    message = " ".join(refusal.err.split())
    assert any(f"data.{idle} {verb} no effect" in message for verb in ("has", "would have"))


def mended(**keys):
    """Whether copies are replaced, an extreme is tamed, Chinese is split and \\N is no label."""
    said = ["".join(RNG.choice(list("猫狗鱼鸟马牛羊"), 9)) for _ in range(80)]
    frame, labels = X.assign(a=[1e9, *X["a"][1:]], said=said), [*map(str, Y[:-1]), "\\N"]
    samples = from_memory(frame, labels, (frame[10:20], labels[10:20]), text="said", **keys)
    return {
        "copies": "15" not in samples.ids,
        "extremes": samples.encoding["features"][0]["scale"] < 10,
        "unspaced": samples.encoding["text"]["split"],
        "placeholders": len(samples.classes) == 2,
    }


def test_all_switches_off_nothing_that_is_mended():
    assert all(mended(allow="all").values())
    for kind in "copies", "extremes", "unspaced", "placeholders":
        assert [name for name, done in mended(allow=["all", kind]).items() if not done] == [kind]
    assert not any(mended(allow="all", earlier_rules=True).values())


def test_all_overrules_the_refusal_of_two_equal_sets():
    assert np.bincount(from_memory(X, Y, (X, Y), allow="all").roles).tolist() == [80, 80]


@pytest.mark.parametrize(
    ("target", "marked"),
    [
        ("bistable.plugins.files.table.reader.read_table", True),
        ("mine.Set", True),
        ("bistable.data.datasets.mnist.mnist10k", False),
    ],
)
def test_a_stored_run_on_the_users_data_keeps_the_earlier_rules(target, marked):
    data = {"source": {"_target_": target}}
    reader_keys.keep_earlier_rules(data)
    assert data.get("earlier_rules", False) == marked
    assert ("earlier_rules" in data["source"]) == ("plugins.files" in target)
